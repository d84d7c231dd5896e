import csv

import pytest
from PIL import Image
from playwright.sync_api import expect

from support import AMBIGUOUS, CLEAR, encode, noise
from support.pages import assert_usable, enter_key, in_chromium_only, open_triage, with_files
from support.servers import free_port, serve_in_thread
from support.traffic import shape

MARKUP = "=<img src=x onerror=alert(2)>.png"


def upload(page, files):
    page.set_input_files("#files", [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files])


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_an_example_by_keyboard_on_a_phone(page, server):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(server.url)
    expect(page.locator("#about")).to_contain_text("Certified with 95% confidence")
    for key in (*["Tab"] * 5, "Enter"):  # two pages, the model, Choose images, the first example
        page.keyboard.press(key)
    expect(page.locator(".result h2")).to_have_text("✓ Answered: 7")
    expect(page.locator(".result svg").first.locator("circle")).to_have_count(50)
    expect(page.locator(".why")).to_contain_text("sure enough")
    expect(page.locator(".result")).to_be_in_viewport(ratio=0.9)
    expect(page.locator("[data-example='clear.png']")).to_be_focused()
    page.click(".result summary")
    expect(page.locator(".measures")).to_contain_text("within its limit")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


@with_files
def test_the_triage_list_and_its_csv(page, server):
    open_triage(page, server.url)
    upload(page, [("clear.png", CLEAR.read_bytes()), (MARKUP, AMBIGUOUS.read_bytes()), ("notes.png", b"text")])
    expect(page.locator("#summary")).to_have_text("2 for review, 1 answered")
    expect(page.locator(".result h2")).to_have_text(["▲ Needs review", "▲ Needs review", "✓ Answered: 7"])
    expect(page.locator(".result", has_text=MARKUP)).to_contain_text("The model is unsure.")
    expect(page.locator(".result", has_text="notes.png")).to_contain_text("not an image")
    assert_usable(page)
    rows = {row["file"]: row["abstain"] for row in downloaded(page)}
    assert rows == {f"'{MARKUP}": "true", "notes.png": "true", "clear.png": "false"}


@with_files
@pytest.mark.parametrize(
    "event", ["new DragEvent('drop', {dataTransfer: data})", "new ClipboardEvent('paste', {clipboardData: data})"]
)
def test_dropped_or_pasted_with_markup_in_a_label(page, server, tiny, event):
    page.goto(server.url)
    page.select_option("#model", "tiny")
    expect(page.locator("#examples")).to_be_hidden()
    page.evaluate(
        f"""bytes => {{
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "a.png"));
            document.dispatchEvent({event});
        }}""",
        list(CLEAR.read_bytes()),
    )
    expect(page.locator(".guarantee")).to_contain_text("No guarantee")
    assert set(page.locator(".classes th").all_text_contents()) == set(tiny.manifest.labels)
    expect(page.locator(".result img")).to_have_count(1)


def test_it_asks_for_the_api_key(page, digits):
    with serve_in_thread([digits], api_keys="right") as server:
        page.goto(server.url)
        upload(page, [("clear.png", CLEAR.read_bytes())])
        enter_key(page, "wröng☃")
        expect(page.locator("#notice")).to_have_text("That key is wrong.")
        enter_key(page, "right")
        expect(page.locator(".result h2")).to_have_text("✓ Answered: 7")


def test_images_chosen_before_the_key_wait_for_a_choice_of_model(page, digits, tiny):
    with serve_in_thread([digits, tiny], api_keys="right") as server:
        page.goto(server.url)
        upload(page, [("clear.png", CLEAR.read_bytes())])
        enter_key(page, "right")
        expect(page.locator("#rerun")).to_have_text("Run 1 image with digits")
        expect(page.locator(".result h2")).to_have_text("Waiting…")
        page.select_option("#model", "tiny")
        expect(page.locator(".guarantee")).to_contain_text("tiny")
        page.select_option("#model", "digits")
        page.click("text=Run 1 image with digits")
        expect(page.locator(".guarantee")).to_contain_text("digits")


@with_files
def test_an_outage_and_a_restart_with_other_models(page, digits, tiny):
    port, files = free_port(), [("clear.png", CLEAR.read_bytes())]
    with serve_in_thread([digits], port=port) as server:
        page.goto(server.url)
        expect(page.locator("#about")).to_contain_text("Certified")
        page.route("**/predict*", lambda route: route.abort(), times=1)
        upload(page, files)
        expect(page.locator("#summary")).to_have_text("0 for review, 0 answered, 1 failed")
    page.click("[data-example='foreign.png']")
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    upload(page, [("other.png", AMBIGUOUS.read_bytes())])
    with serve_in_thread([digits, tiny], port=port):
        expect(page.locator("#model option")).to_have_text(["digits", "tiny"])
        expect(page.locator("#notice")).to_be_hidden()
        page.click("text=Send 1 image again")
        expect(page.locator("#summary")).to_have_text("1 for review, 1 answered")
        upload(page, files)
        assert [row["file"] for row in downloaded(page)] == ["other.png", "clear.png"]


def test_a_frame_can_be_chosen_and_is_shown_as_the_model_saw_it(page, server):
    seven = Image.open(CLEAR).convert("L")
    stack = encode(Image.new("L", seven.size), "TIFF", save_all=True, append_images=[seven])
    open_triage(page, server.url)
    upload(page, [("stack.tif", stack), ("floats.tif", encode(noise(9, 9).astype("float32"), "TIFF"))])
    expect(page.locator("#summary")).to_have_text("2 for review, 0 answered")
    expect(page.locator(".result", has_text="floats.tif")).to_contain_text("Export it as an 8-bit PNG")
    expect(page.locator("#results")).not_to_contain_text("--")
    picture = page.locator(".result", has_text="stack.tif").locator("img:visible")
    first_frame = picture.get_attribute("src")
    page.press(".result input", "ArrowUp")
    expect(picture).not_to_have_attribute("src", first_frame)  # each is shown before it is chosen
    page.press(".result input", "Enter")
    expect(page.locator(".answered h2")).to_have_text("✓ Answered: 7")
    expect(page.locator(".answered img")).to_have_js_property("naturalWidth", 28)
    expect(page.locator(".answered")).to_be_focused()
    expect(page.locator(".answered")).to_contain_text("This is for frame 2.")
    assert_usable(page)
    page.press(".answered input", "ArrowDown")
    page.press(".answered input", "Enter")
    expect(page.locator(".review", has_text="stack.tif")).to_contain_text("This is for frame 1.")

    upload(page, [("one.tif", encode(seven, "TIFF"))])
    expect(page.locator(".answered", has_text="one.tif").locator("img")).to_have_js_property("naturalWidth", 28)


@with_files
def test_an_unfamiliar_image_gets_no_label(page, server):
    open_triage(page, server.url)
    page.click("[data-example='foreign.png']")
    expect(page.locator(".why")).to_contain_text("Unfamiliar")
    expect(page.locator(".result")).not_to_contain_text("%")
    assert [(row["label"], row["certified"]) for row in downloaded(page)] == [("", "false")]


def test_clearing_can_be_undone_and_a_reload_warns(new_page, server):
    asked = []
    with new_page(on_dialog=lambda dialog: (asked.append(dialog.type), dialog.accept())) as page:
        page.goto(server.url)
        page.select_option("#model", "tiny")
        upload(page, [("clear.png", CLEAR.read_bytes())])
        page.click("#clear")
        expect(page.locator(".result")).to_have_count(0)
        page.keyboard.press("Enter")
        expect(page.locator(".guarantee")).to_contain_text("tiny")
        page.reload()
        expect(page.locator("#model")).to_have_value("tiny")
        assert asked == ["beforeunload"]


def drop_a_folder(page, folder, count):
    """Returns the names, in the order in which to list them."""
    (folder / "inner").mkdir(parents=True)
    (folder / ".DS_Store").write_text("litter")
    for number in range(count):
        (folder / f"inner/{number}.png").write_bytes(CLEAR.read_bytes())
    session, data = page.context.new_cdp_session(page), {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})
    return [f"{folder.name}/inner/{number}.png" for number in range(count)]


@in_chromium_only
def test_a_dropped_folder_keeps_its_order_as_the_answers_come(page, server, tmp_path):
    page.goto(server.url)
    expect(page.locator("#about")).to_contain_text("Certified")
    page.select_option("#model", "tiny")
    names = drop_a_folder(page, tmp_path / "slide", 40)
    expect(page.locator("#summary")).to_have_text("0 for review, 40 answered")
    assert page.locator("figcaption").all_text_contents() == names


@in_chromium_only
def test_a_dropped_folder_of_a_thousand_is_read_whole(page, server, tmp_path):
    page.route("**/models", lambda route: route.abort())  # so that all wait
    page.goto(server.url)
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    names = drop_a_folder(page, tmp_path / "slide", 1000)
    expect(page.locator("#summary")).to_have_text("0 for review, 0 answered, 1,000 waiting", timeout=240_000)
    assert page.locator("figcaption").all_text_contents() == names


def test_a_withdrawn_guarantee_shows(page, certified):
    with serve_in_thread([certified]) as server:
        page.goto(server.url)
        expect(page.locator("#about")).to_contain_text("Certified")
        assert any(server.client.predict(shape(darker=True)[0]).watch.status == "drifted" for _ in range(500))
        expect(page.locator("#withdrawn")).to_contain_text("The guarantee is withdrawn")
        expect(page.locator("#about")).not_to_contain_text("Certified")
