import csv

import pytest
from playwright.sync_api import expect

from support import AMBIGUOUS, CLEAR
from support.servers import serve_in_thread

MARKUP = "=<img src=x onerror=alert(2)>.png"


def upload(page, files):
    page.set_input_files("#files", [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files])


def test_an_example_by_keyboard_on_a_phone(page, server):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(server.url)
    expect(page.locator("#about")).to_contain_text("Certified with 95% confidence")
    for key in (*["Tab"] * 6, "Enter"):  # three pages, the model, Choose images, the first example
        page.keyboard.press(key)
    expect(page.locator(".result h2")).to_have_text("✓ Answered: 7")
    expect(page.locator(".result svg").first.locator("circle")).to_have_count(50)
    expect(page.locator(".measures")).to_contain_text("within its limit")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_triage_list_and_its_csv(page, server):
    page.goto(server.url)
    upload(page, [("clear.png", CLEAR.read_bytes()), (MARKUP, AMBIGUOUS.read_bytes()), ("notes.png", b"text")])
    expect(page.locator("#summary")).to_have_text("2 for review, 1 answered")
    expect(page.locator(".result h2")).to_have_text(["▲ Needs review", "▲ Needs review", "✓ Answered: 7"])
    expect(page.locator(".result", has_text=MARKUP)).to_contain_text("The model is unsure.")
    expect(page.locator(".result", has_text="notes.png")).to_contain_text("not an image")
    with page.expect_download() as download:
        page.click("#download")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = {row["file"]: row["abstain"] for row in csv.DictReader(file)}
    assert rows == {f"'{MARKUP}": "true", "notes.png": "true", "clear.png": "false"}


@pytest.mark.parametrize(
    "event", ["new DragEvent('drop', {dataTransfer: data})", "new ClipboardEvent('paste', {clipboardData: data})"]
)
def test_dropped_or_pasted_with_markup_in_a_label(page, server, tiny, event):
    page.goto(server.url)
    page.select_option("#model", "tiny")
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
        page.fill("#key", "wrong")
        page.press("#key", "Enter")
        expect(page.locator("#notice")).to_have_text("That key is wrong.")
        page.fill("#key", "right")
        page.press("#key", "Enter")
        expect(page.locator(".result h2")).to_have_text("✓ Answered: 7")
