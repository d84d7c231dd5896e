"""Findings and masks in a real browser."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demur.images.masks import COLOURS
from support import encode
from support.pages import assert_usable, on_the_desk, read, with_files
from support.scenes import decoded, draw_blob, draw_scene, read_table
from support.servers import serve_in_thread

# Where the picture in an <img> has exactly this colour, as [left, top, right, bottom] in shares of its size.
BOX_OF_COLOUR = """(image, colour) => {
  const [width, height] = [image.naturalWidth, image.naturalHeight];
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(image, 0, 0);
  const { data } = context.getImageData(0, 0, width, height);
  let box = null;
  for (let at = 0; at < width * height; at++) {
    if (!colour.every((value, channel) => data[4 * at + channel] === value)) continue;
    const [x, y] = [(at % width) / width, Math.floor(at / width) / height];
    box = box ? [Math.min(box[0], x), box[1], Math.max(box[2], x), y] : [x, y, x, y];
  }
  return box;
}"""


def outline_on(picture):
    picture.evaluate("image => image.decode()")
    return picture.evaluate(BOX_OF_COLOUR, list(COLOURS[0]))


def box_of(png):
    mask = Image.fromarray(decoded(png))
    return pytest.approx(np.divide(mask.getbbox(), mask.size * 2), abs=0.02)


def upload(page, name, content):
    page.set_input_files("#files", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


@with_files
def test_the_triage_page_draws_the_outline_and_lists_findings(page, outliner, finder, tmp_path):
    image = encode(draw_blob(np.random.default_rng(1))[0], "TIFF")
    with serve_in_thread([outliner, finder]) as server:
        page.goto(server.url)
        expect(page.locator("#about")).to_contain_text(
            "It outlines: blob. Certified with 95% confidence: at most 10% of answered outlines have a Dice below 0.85"
        )
        upload(page, "scan.tif", image)
        expect(page.locator(".legend")).to_have_text("blob unsure")
        served = outliner.predict(image).mask
        assert outline_on(page.locator(".result img")) == box_of(served.png)
        with page.expect_download() as download:
            page.get_by_text("Download the mask").click()
        assert (decoded(download.value.path().read_bytes()) == decoded(served.png)).all()

        page.select_option("#model", "scenes")
        upload(page, "scene.png", encode(draw_scene(np.random.default_rng(0), ["square"])))
        expect(page.locator(".findings td:nth-child(2)")).to_have_text(["Absent", "Present", "▲ Review"])
        expect(page.locator(".findings")).to_contain_text("Too few positives")
        with page.expect_download() as download:
            page.click("#download")
        rows = {row["file"]: row for row in read_table(download.value.path())}
    assert (rows["scene.png"]["present"], rows["scene.png"]["undecided"]) == ("square", "bar")
    assert int(rows["scan.tif"]["pixels_blob"]) == served.areas["blob"].pixels


def test_a_sitting_of_outlines_findings_and_classes_by_keys(page, outliner, finder, digits, tmp_path):
    rng = np.random.default_rng(2)
    with serve_in_thread([outliner, finder, digits], database=tmp_path / "r.db", audit_rate=1) as server:
        images = [("blobs", draw_blob(rng)[0]), ("scenes", draw_scene(rng, ["disc"])), ("digits", draw_scene(rng, []))]
        sent = [server.client.predict(image, model=name) for name, image in [*images, ("blobs", draw_blob(rng)[0])]]
        page.goto(f"{server.url}/review")

        expect(page.locator("#question")).to_have_text("Will this outline do?")
        on_the_desk(page)
        assert_usable(page)
        assert outline_on(page.locator("#picture")) == box_of(sent[0].mask.png)
        page.keyboard.press("o")
        assert outline_on(page.locator("#picture")) is None
        page.keyboard.press("a")  # this only shows it again
        assert outline_on(page.locator("#picture")) and server.client.decision(sent[0].decision_id).waiting
        page.keyboard.press("a")

        expect(page.locator("#question")).to_have_text("Which findings are present?")
        on_the_desk(page)
        for key in "133":
            page.keyboard.press(key)
        expect(page.locator(".finding b")).to_have_text(["Present", "Absent", "Cannot tell"])
        page.keyboard.press("Enter")
        expect(page.locator("#last")).to_have_text(
            "You said disc (undecided: bar). The model said disc (undecided: bar)."
        )

        expect(page.locator("#question")).to_have_text("What is it?")
        read(page, "7")
        expect(page.locator("#question")).to_have_text("Will this outline do?")
        read(page, "r")
        expect(page.locator("#empty")).to_be_visible()
        verdicts = [server.client.decision(each.decision_id).verdict for each in sent]

        page.goto(f"{server.url}/status")
        expect(page.locator("#audit-note")).to_contain_text("measures no Dice")
        page.locator("#disagreements button").click()
        page.get_by_role("button", name="Accept it as it is").click()
        expect(page.locator("#settling")).to_be_hidden()
        assert server.client.decision(sent[3].decision_id).verdict.label == "accept"
    assert [each.findings or each.label for each in verdicts] == [
        "accept",
        {"disc": True, "square": False, "bar": None},
        "7",
        "reject",
    ]


def test_a_case_of_findings_is_settled_from_its_page(page, finder, tmp_path):
    with serve_in_thread([finder], database=tmp_path / "r.db") as server:
        server.client.predict(draw_scene(np.random.default_rng(3), ["disc", "square"]), case="c1")
        server.client.close_case("c1")
        page.goto(f"{server.url}/case?id=c1")
        expect(page.locator("#question")).to_have_text("Which findings are present?")
        read(page, "1", "2", "Enter")
        expect(page.locator("#gallery figcaption")).to_contain_text("disc and square")
        expect(page.locator("#shares-note")).not_to_contain_text("with no label")
        assert server.client.case("c1").counts == {"disc": 1, "square": 1}
        page.click("#gallery button")
        on_the_desk(page)
        expect(page.locator(".finding b")).to_have_text(["Present", "Present", "Absent"])


def test_an_undo_keeps_the_marks_and_the_head_sees_which_finding_differs(page, finder, tmp_path):
    with serve_in_thread([finder], database=tmp_path / "r.db", audit_rate=1) as server:
        decision = server.client.predict(draw_scene(np.random.default_rng(4), ["disc"])).decision_id
        page.goto(f"{server.url}/review")
        page.locator(".finding").first.click()
        read(page, "2", "3", "3", "Enter")  # the click took no focus, so Enter still means "done"
        page.keyboard.press("u")
        expect(page.locator("#last")).to_contain_text("Taken back")
        assert on_the_desk(page) == decision
        expect(page.locator(".finding b")).to_have_text(["Present", "Present", "Cannot tell"])
        page.locator(".finding").last.press("Enter")  # with the focus on it, that turns it
        assert_usable(page)
        page.get_by_role("button", name="Done: 2 present").click()
        expect(page.locator("#empty")).to_be_visible()
        assert server.client.decision(decision).verdict.findings == {"disc": True, "square": True, "bar": False}
        page.goto(f"{server.url}/status")
        expect(page.locator("#disagreements small", has_text="They differ")).to_have_text("They differ on: square")
        page.get_by_role("button", name="Open").click()
        on_the_desk(page)
        for key in ("2", "2", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#settled")).to_contain_text("You said disc.")
