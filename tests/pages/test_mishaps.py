"""A colleague comes first, a reply is lost, or the server hangs. The page says what is so."""

import signal

import pytest
from playwright.sync_api import expect

from support.laboratory import an_answer, laboratory, waiting_for
from support.pages import assert_usable, enter_key, on_every_screen, on_the_desk, read, stop_the_clock
from support.servers import serve_in_process, wait_until
from support.slides import send_slide
from support.traffic import foreign

DISC = '{"label": "disc", "comment": null}'  # Firefox does not hand over the body that the page has sent
NEVER_ANSWER_FOR_THE_WATCH = """() => {
  const realFetch = fetch;
  window.fetch = (path, request) => (path.endsWith("/watch") ? new Promise(() => {}) : realFetch(path, request));
}"""
OUT_OF_SIGHT = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


def history(lab, decision):
    return [(each.reviewer, each.label, each.late) for each in lab.head.decision(decision).verdicts]


def lose_the_next_reply(page):
    def carry_it_out_and_hang_up(route):
        assert route.fetch(post_data=DISC).ok
        route.abort()

    page.route("**/verdict?*", carry_it_out_and_hang_up, times=1)


@on_every_screen
def test_a_hold_lapses_and_a_colleague_settles_the_image(page, caller, tmp_path):
    with laboratory(caller, tmp_path / "reviews.db", audit_rate=0, review_hold_seconds=1) as lab:
        decision, following = (lab.head.predict(foreign()).decision_id for _ in range(2))
        page.goto(f"{lab.url}/review")
        enter_key(page, "first-key")
        assert on_the_desk(page) == decision
        page.evaluate(OUT_OF_SIGHT, True)
        wait_until(lambda: [each.decision_id for each in lab.second.claim().reviews] == [decision])
        lab.second.give_verdict(decision, "square")
        page.evaluate(OUT_OF_SIGHT, False)

        expect(page.locator("#hint")).to_contain_text("Another reading has settled this image")
        expect(page.locator("#hint")).not_to_contain_text("square")
        assert on_the_desk(page) == decision  # it was not swapped under the reader's eyes
        page.keyboard.press("1")
        expect(page.locator("#choice")).to_contain_text("settled as square (second). That verdict stands.")
        expect(page.locator("#choice-no")).to_be_enabled()
        assert_usable(page)
        page.get_by_role("button", name="Keep that verdict").click()

        expect(page.locator("#last")).to_contain_text("Both readings are kept. The verdict stays square.")
        expect(page.locator("#recent")).to_contain_text("The verdict is square.")
        assert on_the_desk(page) == following
        assert history(lab, decision) == [("second", "square", False), ("first", "disc", True)]
        assert lab.head.decision(decision).verdict.reviewer == "second"


def test_a_late_reader_who_confirms_a_case_may_overrule_the_denial(page, lab, visit):
    send_slide(lab.head, "A", discs=1)
    lab.head.close_case("A")
    visit("/case?id=A")
    on_the_desk(page)
    for look in lab.second.reviews(case="A").reviews:
        lab.second.give_verdict(look.decision_id, "square")
    expect(page.locator("#result h2")).to_have_text("Negative for disc")
    page.keyboard.press("y")
    page.get_by_role("button", name="Replace it with mine").click()
    expect(page.locator("#result h2")).to_have_text("Positive for disc (amended)")


@pytest.mark.parametrize("is_audited", [False, True])
def test_a_colleague_who_came_first_and_agrees_is_named(page, certified, tmp_path, is_audited):
    """An audited image may have gone on to a second reader, and then this reading is that one."""
    with laboratory(certified, tmp_path / "reviews.db", audit_rate=int(is_audited)) as lab:
        answer = an_answer(certified, lab.head, "disc") if is_audited else lab.head.predict(foreign())
        page.goto(f"{lab.url}/review")
        enter_key(page, "first-key")
        on_the_desk(page)
        lab.second.give_verdict(answer.decision_id, "square")
        read(page, "2")
        expect(page.locator("#last")).to_contain_text("already been read as square (second). Both readings are kept.")
        assert history(lab, answer.decision_id) == [("second", "square", False), ("first", "square", not is_audited)]


def test_an_undo_restores_no_old_reading_over_a_colleagues_correction(page, lab, visit):
    decision = lab.head.predict(foreign()).decision_id
    lab.first.give_verdict(decision, "square")
    lab.second.give_verdict(decision, "disc")
    visit("/review")
    page.click("#recent button")
    read(page, "x")
    page.keyboard.press("u")
    expect(page.locator("#hint")).to_contain_text("Its verdict is disc (second).")


def test_an_undo_never_falls_to_an_earlier_reading_than_it_has_shown(page, lab, visit):
    earlier, last = (lab.head.predict(foreign()).decision_id for _ in range(2))
    visit("/review")
    assert [read(page, "1"), read(page, "1")] == [earlier, last]
    expect(page.locator("#recent li")).to_have_count(2)
    lab.first.give_verdict(last, "square")  # as from another tab
    page.keyboard.press("u")
    expect(page.locator("#notice")).to_contain_text("Nothing was taken back.")
    assert [lab.head.decision(each).verdict.label for each in (earlier, last)] == ["disc", "square"]


def test_an_undo_to_a_picture_that_fails_leaves_the_desk_free(page, lab, visit):
    failing, other = (lab.head.predict(foreign()).decision_id for _ in range(2))
    visit("/review")
    read(page, "1")
    page.route(f"**/{failing}/image", lambda route: route.fulfill(status=500, json={"detail": "It failed."}))
    page.reload()
    page.click("#undo")
    expect(page.locator("#last")).to_have_text("Taken back: disc.")
    assert on_the_desk(page) == other


def test_an_erased_case_leaves_the_screen(page, lab, visit):
    lab.head.predict(foreign(), case="A")
    visit("/review")
    on_the_desk(page)
    lab.head.erase_case("A")
    expect(page.locator("#notice")).to_contain_text("has been deleted")
    expect(page.locator("#desk")).to_be_hidden()

    lab.head.predict(foreign(), case="B")
    page.goto(f"{lab.url}/case?id=B")
    expect(page.locator("#result h2")).to_have_text("Open")
    lab.head.erase_case("B")
    expect(page.locator("#no-case")).to_contain_text("no such case")
    expect(page.locator("#case")).to_be_hidden()


@on_every_screen
def test_a_lost_reply_is_found_out_and_counts_once(page, lab, visit):
    decision, following = (lab.head.predict(foreign()).decision_id for _ in range(2))
    visit("/review")
    on_the_desk(page)
    retries = []
    page.route("**/verdict?*", lambda route: retries.append(route), times=1)
    lose_the_next_reply(page)
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text("not yet known whether your reading (disc) was stored")
    page.keyboard.press("2")  # in doubt, they press again
    wait_until(lambda: page.evaluate("true") and retries)
    retries[0].continue_()

    expect(page.locator("#last")).to_contain_text("You said disc. The model")
    expect(page.locator("#progress")).to_have_text("1 waiting, 1 reading given")
    expect(page.locator("#notice")).to_be_hidden()
    assert on_the_desk(page) == following
    assert (history(lab, decision), history(lab, following)) == ([("first", "disc", False)], [])

    lose_the_next_reply(page)
    page.keyboard.press("u")
    expect(page.locator("#last")).to_contain_text("Taken back: disc")
    assert [each.withdrawn for each in lab.head.decision(decision).verdicts] == [False, True]


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_reload_while_a_reading_is_in_doubt_tells_what_came_of_it(new_page, lab, has_arrived):
    lab.head.predict(foreign())
    page = new_page(on_dialog=lambda dialog: dialog.accept())
    page.goto(f"{lab.url}/review")
    enter_key(page, "first-key")
    on_the_desk(page)
    page.route("**/verdict?*", lambda route: route.abort())
    if has_arrived:
        lose_the_next_reply(page)
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text("not yet known")
    page.reload()
    expect(page.locator("#notice")).to_contain_text(
        "was stored: disc." if has_arrived else "has not been stored so far"
    )
    expect(page.locator("#undo")).to_be_visible(visible=has_arrived)


def test_a_server_that_fails_after_storing_is_asked_again_and_its_cause_is_shown(page, lab, visit):
    decision = lab.head.predict(foreign()).decision_id
    visit("/review")
    on_the_desk(page)

    def store_it_and_fail(route):
        assert route.fetch(post_data=DISC).ok
        route.fulfill(status=500, json={"detail": "The disk is full."})

    page.route("**/verdict?*", store_it_and_fail)
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text("was stored. The disk is full.")
    page.unroute_all(behavior="wait")
    expect(page.locator("#last")).to_contain_text("You said disc. The model")
    assert history(lab, decision) == [("first", "disc", False)]


def test_a_picture_on_which_the_server_fails_holds_up_no_other_and_is_tried_again(page, lab, visit):
    failing, other = (lab.head.predict(foreign()).decision_id for _ in range(2))
    page.route(f"**/{failing}/image", lambda route: route.fulfill(status=500, json={"detail": "It failed."}))
    visit("/review")
    assert read(page, "1") == other
    expect(page.locator("#notice")).to_have_text("It failed.")
    page.unroute_all(behavior="wait")
    assert read(page, "2") == failing


def test_a_look_that_a_colleague_has_confirmed_is_no_blind_second_reading(page, caller, tmp_path):
    with laboratory(caller, tmp_path / "reviews.db") as lab:
        send_slide(lab.head, "A", discs=1)
        lab.head.close_case("A")
        page.goto(f"{lab.url}/case?id=A")
        enter_key(page, "first-key")
        look = on_the_desk(page)
        lab.second.give_verdict(look, "disc")
        expect(page.locator("#result h2")).to_have_text("Positive for disc")
        read(page, "y")
        assert history(lab, look) == [("second", "disc", False), ("first", "disc", True)]
        assert look in waiting_for(lab.third)


def test_a_refused_reading_stays_on_show_and_can_be_given_again(page, lab, visit):
    decision = lab.head.predict(foreign()).decision_id
    visit("/review")
    on_the_desk(page)
    page.fill("#comment", "A bell: \a")
    page.click("#labels button")
    expect(page.locator("#last")).to_contain_text("did not take your reading")
    with page.expect_response("**/readings?*"):
        pass
    expect(page.locator("#notice")).to_contain_text("comment")
    page.fill("#comment", "")
    page.click("#labels button")
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("#notice")).to_be_hidden()
    assert history(lab, decision) == [("first", "disc", False)]


@on_every_screen
def test_every_page_shows_a_hung_server_wherever_it_is_scrolled(new_page, caller_model, tmp_path):
    with serve_in_process(caller_model, "--database", tmp_path / "reviews.db") as server:
        server.http.post("/predict?case=A", content=foreign()).raise_for_status()
        loaded = {"": "#about", "worklist": "#lists", "review": "#desk", "case?id=A": "#case", "status": "#record"}
        pages = {path: new_page() for path in loaded}
        for path, page in pages.items():
            page.goto(f"{server.url}/{path}")
            expect(page.locator(loaded[path])).to_be_visible()
            page.evaluate("content.style.minHeight = '400vh'; scrollTo(0, innerHeight)")

        server.process.send_signal(signal.SIGSTOP)
        for page in pages.values():
            expect(page.locator("#notice")).to_contain_text("The server is not answering.")
            expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
        status = pages["status"]
        expect(status.locator("#record")).to_be_hidden()
        expect(status.locator("#unknown")).to_contain_text("The present status is not known. The last figures were")

        server.process.send_signal(signal.SIGCONT)
        for page in pages.values():
            expect(page.locator("#notice")).to_be_hidden()
        expect(status.locator("#record")).to_be_visible()
        expect(status.locator("#unknown")).to_be_hidden()


def test_the_status_is_withheld_if_only_its_own_figures_hang(page, lab):
    page.goto(f"{lab.url}/status")
    expect(page.locator("#record")).to_be_visible()
    page.evaluate(NEVER_ANSWER_FOR_THE_WATCH)
    expect(page.locator("#unknown")).to_be_visible()
    expect(page.locator("#record")).to_be_hidden()
    expect(page.locator("#notice")).to_contain_text("not answering")
    assert_usable(page)


def test_the_status_is_withheld_when_the_machine_wakes_from_sleep(page, lab):
    page.clock.install()
    page.goto(f"{lab.url}/status")
    expect(page.locator("#record")).to_be_visible()
    page.clock.set_system_time(stop_the_clock(page) + 3600)
    wake_and_look = "document.dispatchEvent(new Event('visibilitychange')); record.hidden"
    assert page.evaluate(wake_and_look)
    expect(page.locator("#record")).to_be_visible()
