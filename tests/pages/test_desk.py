"""Real hands at the desk: double taps, slips, pictures of all shapes, and dark ones."""

import io
import re
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demur import Predictor
from support import encode, make_model, noise
from support.exports import skip_exports
from support.pages import assert_usable, on_every_screen, on_the_desk, read, stop_the_clock
from support.servers import serve_in_thread, wait_until
from support.slides import send_slide
from support.traffic import foreign

CASE = "<b>S-1</b> 2026/07"


def queue_up(lab, count, **options):
    return [lab.head.predict(foreign(), **options).decision_id for _ in range(count)]


def said(lab, decision):
    return [(each.reviewer, each.label) for each in lab.head.decision(decision).verdicts]


def finger_over(page, screen, selector):
    """Returns a function that presses that spot, whatever is there by then."""
    box = page.locator(selector).first.bounding_box()
    press = page.touchscreen.tap if screen.has_touch else page.mouse.click
    return lambda: press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


@contextmanager
def time_stands_still(page):
    """So that a slow machine cannot turn a double press into two single ones. It needs `page.clock.install()`."""
    stop_the_clock(page)
    yield
    page.clock.resume()


@on_every_screen
def test_a_double_press_gives_one_reading(page, screen, lab, visit):
    sent = queue_up(lab, 3)
    page.clock.install()
    visit("/review")
    on_the_desk(page)
    for press in (lambda: page.keyboard.press("1"), finger_over(page, screen, "#labels button")):
        decision = on_the_desk(page)
        with time_stands_still(page):
            press()
            press()  # while the first is on its way
            expect(page.locator("#recent li")).to_have_count(sent.index(decision) + 1)
            page.clock.run_for(400)
            press()  # a slow double tap, which finds the next image there
            expect(page.locator("#hint")).to_contain_text("did not count")
    assert on_the_desk(page) == sent[2]
    assert [said(lab, each) for each in sent] == [[("first", "disc")], [("first", "disc")], []]

    with time_stands_still(page):
        page.keyboard.press("u")
        expect(page.locator("#last")).to_contain_text("Taken back")
        page.clock.run_for(400)
        page.keyboard.press("u")
    assert on_the_desk(page) == sent[1]
    assert lab.head.decision(sent[0]).verdict.label == "disc"


def test_a_label_that_hurries_after_an_undo_does_not_land_on_the_next_image(page, lab, visit):
    slip, following = queue_up(lab, 2, case=CASE)
    visit("/review")
    on_the_desk(page)
    page.fill("#comment", "Of Jo")
    page.press("#comment", "Enter")
    read(page, "1")
    assert on_the_desk(page) == following

    held = []
    page.route("**/verdict?*", lambda route: held.append(route), times=1)
    page.route("**/decisions/*", lambda route: held.append(route), times=2)
    page.keyboard.press("u")
    for step in (1, 2, 3):
        wait_until(lambda: page.evaluate("true") and len(held) == step)  # noqa: B023
        page.keyboard.press("2")
        stored = page.evaluate("JSON.stringify(sessionStorage)")
        held[-1].continue_()
    assert slip in stored and not re.search("Of Jo|S-1", stored)

    assert on_the_desk(page) == slip
    expect(page.locator("#comment")).to_have_value("Of Jo")
    assert said(lab, following) == []


def test_a_key_that_is_held_down_gives_one_reading(page, lab, visit):
    sent = queue_up(lab, 3)
    visit("/review")
    for place, key in enumerate(("1", "Enter")):
        on_the_desk(page)
        page.locator("#labels button").first.focus()
        page.keyboard.down(key)
        expect(page.locator("#desk")).to_have_attribute("data-decision", sent[place + 1])
        page.keyboard.down(key)  # a repeat
        page.keyboard.up(key)
    read(page, "2")
    assert [lab.head.decision(each).verdict.label for each in sent] == ["disc", "disc", "square"]


def test_no_reading_lands_on_an_image_that_is_scrolled_away(page, lab, visit):
    [decision] = queue_up(lab, 1)
    visit("/review")
    on_the_desk(page)
    page.evaluate("document.body.style.paddingBottom = '200vh'; scrollTo(0, 10000)")
    expect(page.locator("#stage")).not_to_be_in_viewport()
    page.evaluate("new Promise((painted) => requestAnimationFrame(() => requestAnimationFrame(painted)))")
    page.keyboard.press("1")
    expect(page.locator("#hint")).to_contain_text("out of sight")
    expect(page.locator("#stage")).to_be_in_viewport(ratio=0.9)
    assert said(lab, decision) == []


def test_a_picture_that_cannot_be_shown_takes_no_label(page, lab, visit):
    [decision] = queue_up(lab, 1)
    page.route("**/image", lambda route: route.fulfill(status=422, json={"detail": "It is torn."}))
    visit("/review")
    expect(page.locator("#hint")).to_have_text("It is torn.")
    read(page, "1", "x")
    assert said(lab, decision) == [("first", None)]


@on_every_screen
def test_a_slip_is_corrected_ten_images_later(page, lab, visit):
    slip, *others, next_one = queue_up(lab, 12, case=CASE)
    lab.first.give_verdict(slip, "disc", comment="<u>Faint</u>")
    for decision in others:
        lab.first.give_verdict(decision, "square")
    lab.second.give_verdict(queue_up(lab, 1)[0], "disc")
    visit("/review")
    expect(page.locator("#recent b")).to_have_text(["square"] * 10 + ["disc"])
    expect(page.locator("#recent img").last).to_have_js_property("naturalWidth", 16)
    assert_usable(page)

    page.get_by_role("button", name="Correct your reading: disc").click()
    expect(page.locator("#hint")).to_have_text("You are correcting this image. Its verdict is disc (first).")
    expect(page.locator("#comment")).to_have_value("<u>Faint</u>")
    assert read(page, "2") == slip
    expect(page.locator("#recent b")).to_have_text(["square"] * 11)
    assert on_the_desk(page) == next_one
    assert lab.head.case(CASE).counts == {"square": 11}

    page.keyboard.press("u")
    expect(page.locator("#last")).to_contain_text("Taken back: square")
    expect(page.locator("#hint")).to_contain_text("Its verdict is disc (first).")
    assert lab.head.case(CASE).counts == {"square": 10, "disc": 1}


@on_every_screen
@pytest.mark.parametrize("address", ["/review?case=", "/case?id="])
def test_an_undo_shows_what_it_takes_back_and_goes_to_its_case(page, lab, visit, address):
    for case in "AB":
        send_slide(lab.head, case, discs=2)
        lab.head.close_case(case)
    visit(f"{address}A")
    decision = read(page, "x")
    page.goto(f"{lab.url}{address}B")
    assert on_the_desk(page) != decision
    expect(page.locator("#undo")).to_contain_text("Undo: cannot tell Case A")
    expect(page.locator("#undo img")).to_have_js_property("naturalWidth", 16)

    page.click("#undo")
    page.wait_for_url(f"**{address}A*")
    expect(page.locator("#last")).to_have_text("Taken back: cannot tell. This is its image.")
    assert on_the_desk(page) == decision
    assert lab.head.decision(decision).verdict is None
    expect(page.locator("#undo")).to_be_hidden()


@on_every_screen
def test_the_buttons_stay_under_the_finger(page, lab, visit):
    sizes = [(20, 400), (900, 30), (300, 300), (16, 16)]
    for number, size in enumerate(sizes):
        lab.head.predict(encode(noise(*size, 3)), source="a long name " * number + "x", case=CASE * (number + 1))
    visit("/review")

    def places():
        on_the_desk(page)
        return [button.bounding_box() for button in page.locator("#answers button").all()]

    at_first = places()
    assert all(box["y"] + box["height"] < page.viewport_size["height"] for box in at_first)
    for key in "1x2":
        read(page, key)
        assert places() == at_first
    page.route("**/access", lambda route: route.abort())
    expect(page.locator("#notice")).to_be_in_viewport()
    assert places() == at_first


@on_every_screen
def test_brightness_and_contrast_by_keys_and_by_touch(page, screen, lab, visit):
    for dark in (90, 91):
        lab.head.predict(encode(np.repeat(np.uint8([[dark, 130]]), 100, axis=1).repeat(200, axis=0)))
    visit("/review")

    def tones():
        """Of the picture's two halves, as they are on the screen."""
        shot = Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("L")
        return [shot.getpixel((shot.width // 2 + offset, shot.height // 2)) for offset in (-40, 40)]

    on_the_desk(page)
    assert tones() == [90, 130]
    for _ in range(3):
        page.keyboard.press("Shift+ArrowUp")
    assert tones() == pytest.approx([90 * 2**0.6, 130 * 2**0.6], abs=2)
    page.keyboard.press("Backspace")
    for _ in range(5):
        page.keyboard.press("Shift+ArrowRight")
    assert tones() == pytest.approx([52.5, 132.5], abs=2)
    page.click("#reset-view")
    assert tones() == [90, 130]

    slider = page.locator("#brightness")
    slider.scroll_into_view_if_needed()
    (slider.tap if screen.has_touch else slider.click)(position={"x": 30, "y": 20})
    assert tones()[1] < 90
    read(page, "1")  # the keys still answer
    on_the_desk(page)
    assert tones() == [91, 130]


@on_every_screen
def test_a_finished_case_has_its_counts_one_click_away(page, lab, visit):
    queue_up(lab, 2, case=CASE)
    lab.head.close_case(CASE)
    visit("/review")
    read(page, "2")
    page.click("#last a")
    expect(page.locator("#name")).to_have_text(f"Case {CASE}")

    expect(page.locator("#unread")).to_contain_text("not final. Still to be read, random checks included: 1 image.")
    page.get_by_role("link", name="Read them").click()
    read(page, "1")
    expect(page.locator("#empty h2")).to_have_text("Nothing waits for you in this case.")
    page.get_by_role("link", name="See its result and counts").click()
    expect(page.locator("#shares tbody tr")).to_contain_text(["disc150.0%", "square150.0%"])
    expect(page.locator("#unread")).to_be_hidden()


@pytest.mark.parametrize("task", ["class", "findings"])
def test_a_label_with_no_key_is_found_by_name_with_the_picture_in_sight(page, tmp_path, monkeypatch, task):
    skip_exports(monkeypatch)
    labels, fields = [f"kind {number}" for number in range(50)], {"activation": "sigmoid"} if task == "findings" else {}
    model = Predictor(make_model(tmp_path / "many", labels, task=task, **fields))
    with serve_in_thread([model], database=tmp_path / "reviews.db", audit_rate=1) as server:
        decision = server.client.predict(foreign()).decision_id
        page.goto(f"{server.url}/review")
        on_the_desk(page)
        page.locator("#labels button").last.scroll_into_view_if_needed()
        expect(page.locator("#stage")).to_be_in_viewport(ratio=0.9)
        page.keyboard.press("/")
        page.keyboard.type("kind 47")
        read(page, *["Enter"] * (2 if task == "findings" else 1))
        verdict = server.client.decision(decision).verdict
    assert verdict.label == "kind 47" or [label for label, is_so in verdict.findings.items() if is_so] == ["kind 47"]
