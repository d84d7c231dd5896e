"""A laboratory's staff at work, in a browser."""

import re

from playwright.sync_api import expect

from support.laboratory import READERS, an_answer, laboratory
from support.pages import A4, assert_usable, enter_key, in_chromium_only, on_the_desk, printed_sizes, read
from support.servers import serve_in_thread
from support.traffic import OTHER, shape

CLINIC = "<b>clinic</b>"


def sign_in(page, name):
    enter_key(page, f"{name}-key")


def read_one(page, say):
    """As the page shows them, if any waits for this reader."""
    page.evaluate("import('./assets/shell.js').then((shell) => shell.refreshNow())")  # as it soon would by itself
    if page.is_visible("#desk"):
        read(page, "1" if say(on_the_desk(page)) == "disc" else "2")


def rule(page, button, reason):
    page.get_by_role("button", name=button).click()
    page.fill("#reason", reason)
    page.get_by_role("button", name="Confirm").click()


@in_chromium_only
def test_three_readers_who_slip_keep_a_good_model_in_service_and_take_a_bad_source_out(
    page, new_page, certified, tmp_path
):
    with laboratory(certified, tmp_path / "reviews.db") as lab:
        truth, slips_on, readings = {}, set(), []
        for number in range(72):
            source = CLINIC if number % 6 == 5 else "main"
            answer = an_answer(certified, lab.head, source=source)
            truth[answer.decision_id] = OTHER[answer.label] if source == CLINIC and number % 36 != 5 else answer.label
            if source == "main" and number % 7 == 0:
                slips_on.add(answer.decision_id)

        def say(decision):
            readings.append(decision)
            is_a_slip = decision in slips_on and readings.count(decision) == 1
            return OTHER[truth[decision]] if is_a_slip else truth[decision]

        desks = [new_page() for _ in READERS]
        for desk, name in zip(desks, READERS, strict=True):
            desk.goto(f"{lab.url}/review")
            sign_in(desk, name)
        while lab.head.watch("shapes").backlog.waiting:
            for desk in desks:
                read_one(desk, say)

        assert all(readings.count(decision) >= 3 for decision in slips_on)  # alone, these would have broken it
        assert an_answer(certified, lab.head, source="main").guarantee
        assert an_answer(certified, lab.head, source=CLINIC).guarantee is None

        page.goto(f"{lab.url}/status")
        expect(page.locator("#standing h2")).to_have_text(f"The guarantee no longer applies to {CLINIC}.")
        expect(page.locator("#sources tr", has_text="main")).to_contain_text("0 wrong of 60")
        expect(page.locator("#backlog")).to_contain_text("2 images. The oldest came 1 minute ago")
        expect(page.locator("#forecast")).to_contain_text(re.compile(r"about \d+ more verdicts.*present pace"))
        expect(page.locator("#for-operators")).to_be_hidden()

        rule(page, "Give its guarantee back", "New stain")
        sign_in(page, "head")
        expect(page.locator("#reason")).to_have_value("New stain")
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#events tr").first).to_contain_text(f"head gave {CLINIC} its guarantee back")
        expect(page.locator("#events tr").first).to_contain_text("New stain")
        expect(page.locator("#disagreements tbody tr")).to_have_count(10)
        expect(page.locator("#readers")).to_contain_text("Kappa")


def test_the_head_sees_a_drift_settles_a_tie_and_prints_the_record(page, screen, certified, tmp_path):
    with laboratory(certified, tmp_path / "reviews.db") as lab:
        tied = an_answer(certified, lab.head, "disc", source="scope", case="<i>7</i>").decision_id
        lab.first.give_verdict(tied, "square", comment="<u>Blurred</u>")
        lab.second.give_verdict(tied, "disc")
        for darker in [False] * 40 + [True] * 60:
            lab.head.predict(shape(darker=darker)[0], source="scope")

        page.goto(f"{lab.url}/status")
        page.get_by_role("button", name="Enter an operator's key").click()
        sign_in(page, "head")
        expect(page.locator("#withdrawals")).to_contain_text(
            re.compile(r"is (lower|higher)\. That began about .* To clear it takes")
        )
        page.wait_for_function(
            "() => [...document.querySelectorAll('.pictures img')].filter((each) => each.naturalWidth).length === 12"
        )

        expect(page.locator("#disagreements tbody")).to_contain_text("<i>7</i>")
        expect(page.locator("#disagreements tbody")).not_to_contain_text(re.compile("disc|square"))
        page.get_by_role("button", name="Settle").click()
        on_the_desk(page)
        assert_usable(page)
        page.fill("#comment", "It has corners")
        page.get_by_role("button", name="square").click()
        expect(page.locator("#disagreements tbody")).to_contain_text(
            re.compile("<u>Blurred</u>.*It has corners.*Counts as an error")
        )

        rule(page, "Reload the model", "After the service")
        expect(page.locator("#events tr").first).to_contain_text("After the service")
        if screen.browser == "chromium":
            assert set(printed_sizes(page)) == {A4}
        assert_usable(page)


def test_a_suspension_is_lifted_from_the_page(page, certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for _ in range(8):
            server.client.give_verdict(an_answer(certified, server.client, "disc").decision_id, "square")
        page.goto(f"{server.url}/status")
        expect(page.locator("#standing h2")).to_have_text("The promise is broken, and the model is suspended.")
        rule(page, "Lift the suspension", "The labels were swapped")
        expect(page.locator("#standing h2")).to_have_text("Nothing so far shows the promise broken.")
        assert server.client.watch("shapes").events[-1].reason == "The labels were swapped"


def test_a_second_reader_can_undo_a_slip_of_the_finger(page, certified, tmp_path):
    with laboratory(certified, tmp_path / "reviews.db") as lab:
        decision = an_answer(certified, lab.head, "disc").decision_id
        lab.first.give_verdict(decision, "square")
        page.goto(f"{lab.url}/review")
        sign_in(page, "second")
        read(page, "2")
        page.keyboard.press("u")
        expect(page.locator("#hint")).to_contain_text("You are correcting this image")
        page.fill("#comment", "Wrong key")
        page.press("#comment", "Enter")
        read(page, "1")
        last = lab.head.decision(decision).verdicts[-1]
    assert (last.reviewer, last.label, last.comment) == ("second", "disc", "Wrong key")
