"""From a folder of images to a printed result, in a browser."""

import re

from playwright.sync_api import expect

from demur.client import Client
from support.pages import A4, assert_usable, enter_key, printed_sizes, read, with_files
from support.servers import serve_in_thread
from support.slides import SIZE, send_slide, write_slides
from support.traffic import foreign

HOSTILE = "<img src=x onerror=alert(1)> 2026/07 #3"


def go_to_the_next_case(page):
    expect(page.locator("#next")).to_be_enabled()
    page.keyboard.press(" ")


@with_files
def test_from_a_folder_to_a_printed_result(page, caller, tmp_path):
    folder = write_slides(tmp_path, [2], seed=3).parent / "slide-3-00"
    (folder / "torn.png").write_bytes(b"torn")
    (folder / "notes.txt").write_text("not an image")
    settings = {"database": tmp_path / "reviews.db", "audit_rate": 0, "reviewer_keys": "first:r"}
    with serve_in_thread([caller], **settings) as server, Client(server.url, api_key="r") as client:
        send_slide(server.client, "slide-3-00", discs=1)
        client.close_case("slide-3-00")
        page.goto(server.url)
        page.set_input_files("#folder", folder)
        expect(page.locator("#case-progress")).to_have_text(f"{SIZE + 1} files.")
        expect(page.locator("#model")).to_have_value("slides")
        page.click("#case-send")
        enter_key(page, "r")
        page.click("#case-send")
        expect(page.locator("#case-progress")).to_contain_text("exists already")
        page.fill("#case-id", HOSTILE)
        page.click("#case-send")

        expect(page.locator("#name")).to_have_text(f"Case {HOSTILE}")
        expect(page.locator("#result h2")).to_have_text("Waiting for a reader")
        expect(page.locator("#print")).to_be_hidden()
        read(page, "n")
        read(page, "y")
        expect(page.locator("#result h2")).to_have_text("Positive for disc")
        expect(page.locator("#gallery figcaption")).to_contain_text(["square (first)", "disc (first)"])

        assert_usable(page)
        page.emulate_media(media="print")
        printed = page.inner_text("main")
        for words in ("Confirmed by\tfirst", caller.info.version, "Unreadable\t1 file", "a reader who is right"):
            assert words in printed
        assert "at most 10% of the cases with any disc image are called negative" in printed
        assert printed_sizes(page) == [A4]
        page.emulate_media(media="screen")

        go_to_the_next_case(page)
        expect(page.locator("#name")).to_have_text("Case slide-3-00")
        for key in "xnn":
            read(page, key)
        expect(page.locator("#result h2")).to_have_text("No result")
        page.click("#gallery button >> nth=0")
        read(page, "n")
        expect(page.locator("#result h2")).to_have_text("Negative for disc (amended)")
        page.keyboard.press("u")
        expect(page.locator("#result h2")).to_have_text("No result (amended)")
        read(page, "y")
        go_to_the_next_case(page)
        expect(page.locator("[data-state=done] tbody tr")).to_contain_text(["Positive", HOSTILE])


def test_a_second_reader_gets_another_case(page, caller, tmp_path):
    with serve_in_thread([caller], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for case in "abcd":
            send_slide(server.client, case, discs=1)
            server.client.close_case(case)
        server.client.claim(case="b", limit=3, holder="a colleague")
        page.goto(f"{server.url}/case?id=b")
        expect(page.locator("#held")).to_be_visible()
        expect(page.locator("#desk")).to_be_hidden()
        for following in "cdac":
            go_to_the_next_case(page)
            expect(page.locator("#name")).to_have_text(f"Case {following}")
            expect(page.locator("#desk")).to_be_visible()


def test_the_worklist_finds_and_closes_a_case_that_was_left_open(page, certified, tmp_path):
    settings = {"database": tmp_path / "reviews.db", "audit_rate": 0, "case_overdue_seconds": 0.001}
    with serve_in_thread([certified], **settings) as server:
        server.client.predict(foreign(), case=HOSTILE)
        page.goto(f"{server.url}/worklist")
        expect(page.locator("[data-state=open] tbody tr")).to_contain_text("Left open too long")
        page.fill("#wanted", "another")
        page.press("#wanted", "Enter")
        expect(page.locator("#not-found")).to_contain_text("no such case")
        page.fill("#wanted", HOSTILE)
        page.press("#wanted", "Enter")
        page.click("#close")
        read(page, "2")
        expect(page.locator("#result h2")).to_have_text("Counted")
        expect(page.locator("#shares tbody tr").first).to_contain_text(re.compile(r"square1100.0%"))


@with_files
def test_a_server_with_no_database_says_so_before_anything_is_sent(page, server, tmp_path):
    page.goto(server.url)
    page.set_input_files("#folder", write_slides(tmp_path, [0]).parent / "slide-0-00")
    page.click("#case-send")
    expect(page.locator("#case-progress")).to_contain_text("keeps no decisions or cases")
