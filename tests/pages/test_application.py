"""The pages as one application: its navigation, its keys, and what each page says when it is empty."""

import pytest
from playwright.sync_api import expect

from support.laboratory import laboratory
from support.pages import assert_usable, enter_key, on_every_screen, on_the_desk
from support.slides import send_slide
from support.traffic import foreign


def links(page):
    return page.locator("nav a:visible")


@pytest.mark.parametrize(
    ("key", "opens"),
    [
        ("device-key", ["Triage", "Worklist", "Status"]),
        ("first-key", ["Worklist", "Review", "Status"]),
        ("head-key", ["Triage", "Worklist", "Review", "Status"]),
    ],
)
def test_the_navigation_shows_what_a_key_opens(page, tiny, tmp_path, key, opens):
    with laboratory(tiny, tmp_path / "reviews.db", api_keys="device-key") as lab:
        page.goto(f"{lab.url}/status")
        expect(page.locator("#notice")).to_have_text("This page needs a key.")
        expect(links(page)).to_have_text(["Status"])
        enter_key(page, key)
        expect(links(page)).to_have_text(opens)
        for name in opens:
            page.get_by_role("link", name=name, exact=True).click()
            expect(page).to_have_title(f"Demur: {name}")
            expect(page.locator("#model")).to_be_visible()
            expect(page.locator("#notice")).to_be_hidden()


def test_a_wrong_key_a_key_that_is_not_enough_and_signing_out(page, certified, tmp_path):
    with laboratory(certified, tmp_path / "reviews.db", api_keys="device-key") as lab:
        lab.head.predict(foreign(), case="A")
        page.goto(f"{lab.url}/review")
        for key, notice in (("wrong", "That key is wrong."), ("device-key", "This page needs a reviewer's key.")):
            enter_key(page, key)
            expect(page.locator("#notice")).to_have_text(notice)
        assert_usable(page)

        page.goto(f"{lab.url}/case?id=A")
        expect(page.locator("#result h2")).to_have_text("Open")
        expect(page.locator("#notice")).to_be_hidden()
        page.click("#unlock")
        enter_key(page, "first-key")
        page.click("#close")
        on_the_desk(page)
        page.get_by_role("button", name="Sign out first").click()
        expect(page.locator("#notice")).to_have_text("This page needs a key.")
        expect(page.locator("#picture")).to_be_hidden()


def test_a_server_with_no_database_offers_no_page_that_needs_one(page, server):
    page.goto(server.url)
    expect(links(page)).to_have_text(["Triage", "Status"])
    expect(page.locator("#sign-in")).to_be_hidden()
    for path in ("review", "worklist", "case?id=A"):
        page.goto(f"{server.url}/{path}")
        expect(page.locator("#notice")).to_contain_text("Whoever runs it can start it with a review database.")
        expect(page.locator("#key-form")).to_be_hidden()


@on_every_screen
def test_each_page_says_what_to_do_when_empty_and_is_usable_when_full(page, lab, visit):
    when_empty = {
        "": "Choose images",
        "worklist": "One opens with its first image",
        "review": "New images appear here by themselves",
        "case": "Choose a case on the worklist",
        "status": "each appears here with its first image",
    }
    visit("/review", "head")
    for path, advice in when_empty.items():
        page.goto(f"{lab.url}/{path}")
        expect(page.get_by_text(advice)).to_be_visible()
        assert_usable(page)

    case = "<i>" + "1.2.840." * 15
    send_slide(lab.head, case, discs=1, source="s" * 64)
    lab.head.close_case(case)
    page.goto(f"{lab.url}/status")
    expect(page.locator("#sources")).to_be_visible()
    assert_usable(page)
    page.goto(f"{lab.url}/worklist")
    expect(page.locator("[data-state=waiting] a")).to_have_text(case)
    assert_usable(page)
    page.click("[data-state=waiting] a")
    on_the_desk(page)
    assert_usable(page)


def test_an_empty_queue_says_why(page, lab, visit):
    lab.head.predict(foreign())
    lab.second.claim()
    visit("/review")
    expect(page.locator("#empty")).to_contain_text("Colleagues hold what is left.")
    page.select_option("#model", "slides")
    expect(page.locator("#empty")).to_contain_text('For the other models, choose "All"')
