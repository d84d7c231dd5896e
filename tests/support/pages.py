"""Real browsers, and what people do in them."""

import re
import shutil
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from support import ROOT, go_without, require_program

AXE = ROOT / ".venv/axe/node_modules/axe-core/axe.min.js"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
A4 = (210, 297)
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 800}


class Screen(NamedTuple):
    browser: str
    viewport: dict

    @property
    def has_touch(self):
        """Playwright cannot tap in a stock Firefox."""
        return self.viewport is PHONE and self.browser == "chromium"


SCREENS = {
    "chromium-desktop": Screen("chromium", DESKTOP),
    "chromium-phone": Screen("chromium", PHONE),
    "firefox-desktop": Screen("firefox", DESKTOP),
    "firefox-phone": Screen("firefox", PHONE),
}
TWO_SCREENS = ("chromium-desktop", "firefox-phone")
on_every_screen = pytest.mark.screens(*SCREENS)
# For a long test that is mostly about something else, or one that needs what only Chromium can be told to do.
in_chromium_only = pytest.mark.screens("chromium-desktop")
# Playwright cannot give a stock Firefox a folder or a clipboard, nor take its downloads.
with_files = pytest.mark.screens("chromium-desktop", "chromium-phone")


def launch(playwright, name):
    """The system's own builds."""
    if name == "chromium":
        return playwright.chromium.launch(executable_path=require_program("chromium"), args=QUIET)
    firefox = shutil.which("firefox") or require_program("firefox-esr")
    return playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)


def is_local(url):
    return "//127.0.0.1:" in url or url.startswith("data:")


def is_from_a_screenshot(error):
    """For one, Playwright adds a style sheet to the page, and Firefox reports that it refused that."""
    return "blocked an inline style (style-src-elem)" in error.message


def enter_key(page, key):
    page.fill("#key", key)
    page.press("#key", "Enter")


def open_triage(page, url):
    """Images that come before the menu of models has loaded would wait for a choice."""
    page.goto(url)
    expect(page.locator("#about")).not_to_be_empty()


def on_the_desk(page):
    """The decision whose image is ready to be read, once there is one."""
    return page.get_attribute("#desk[data-decision]", "data-decision")


def read(page, *keys):
    """Answer for the image on the desk. Returns its decision, once the server has the reading."""
    decision = on_the_desk(page)
    page.evaluate("document.getElementById('last').replaceChildren()")
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#last")).to_contain_text("You said")
    return decision


def stop_the_clock(page):
    """It needs `page.clock.install()`. Returns the time, in seconds."""
    now = page.evaluate("Date.now()") // 1000 + 1
    page.clock.set_fixed_time(now)  # or on a slow machine that moment could pass before the pause
    page.clock.pause_at(now)
    return now


def printed_sizes(page):
    """Of each sheet, in millimetres, from Chromium."""
    boxes = re.findall(rb"/MediaBox \[ ?0 0 ([\d.]+) ([\d.]+) ?\]", page.pdf(format="A4", prefer_css_page_size=True))
    return [tuple(round(float(points) / 72 * 25.4) for points in box) for box in boxes]


def assert_usable(page):
    """It does not scroll sideways, and axe-core finds nothing serious."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if not AXE.is_file():
        go_without("axe-core, from `make axe`")
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {AXE.read_text()} }}")
    violations = page.evaluate("axe.run({ resultTypes: ['violations'], preload: false }).then((all) => all.violations)")
    serious = [each for each in violations if each["impact"] in ("serious", "critical")]
    assert not serious, [(node["html"], node["failureSummary"]) for each in serious for node in each["nodes"]]
