"""What must hold of report.html, whatever its task."""

import re

from support.pages import assert_usable

PHONE_WIDTHS = (390, 340)
A4_TEXT_WIDTH = 672  # pixels, within the margins
# What a handful of images cannot support.
CLAIMS = re.compile("weakest|Sampling |they are off by|AUROC|Passed|kept its promise")
STICKING_OUT = """all => all
    .filter(each => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 80))"""


def assert_says_too_few_once(page, said):
    """`said` is what the command printed."""
    text = page.inner_text("body")
    assert len(re.findall(r"too few \w+ to tell|too few to tell", text, re.IGNORECASE)) == 1
    assert CLAIMS.findall(text) == []
    assert page.locator(".plot").count() == 0
    assert page.locator(".summary h2, .summary p:not(.row)").all_inner_texts() == said.splitlines()[:-1]


def assert_fits_a_phone(page):
    for width in PHONE_WIDTHS:
        _assert_fits(page, width)
    assert_usable(page)


def assert_fits_a4(page):
    """Only Chromium can be told to lay a page out for print."""
    page.emulate_media(media="print")
    _assert_fits(page, A4_TEXT_WIDTH)


def _assert_fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.eval_on_selector_all("html, h1, h2, p, div, table, th, td, figcaption, img", STICKING_OUT) == []
