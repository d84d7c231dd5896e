"""A second model on the live images, its promotion, and the way back."""

import io
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from threading import Event

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from demur import Predictor
from demur.bundle import load_bundle
from demur.client import ClientError
from demur.review.shadows import Said, Sampled
from demur.serving import shadowing
from demur.serving.shadow_report import _allowing_for_the_unsettled
from support import draw_shape, edit, encode, run_cli, write_shapes
from support.laboratory import an_answer, laboratory, waiting_for
from support.pages import enter_key
from support.servers import metric, serve_in_thread, wait_until
from support.slides import SIZE
from support.traffic import OTHER, foreign, shape


@pytest.fixture(scope="module")
def successor(shapes_model, tmp_path_factory):
    """Certified on other images, at another rate."""
    folder = tmp_path_factory.mktemp("successor")
    data = write_shapes(folder / "data", per_class=150, seed=31)
    assert run_cli("calibrate", shapes_model, data, "--max-error", 0.05, "--out", folder / "next").code == 0
    return folder / "next"


@pytest.fixture
def contrary(model):
    """It has no certificate, spells its labels otherwise, and gives each image the wrong one."""
    edit(model, lambda fields: fields.update(labels=["Square", "Disc"], policy=fields["policy"] | {"threshold": 1}))
    return model


def seen(client, images, model="shapes"):
    """On a busy machine, a shadow gets almost no time."""

    def report_on_all():
        report = client.shadow(model)
        return report.images + report.skipped >= images and report

    return wait_until(report_on_all, seconds=600, pause=0.1)


def test_only_the_random_sample_judges_them_and_the_shadow_reaches_no_one(certified, contrary, database):
    with serve_in_thread([certified], database=database, audit_rate=0.3, shadow=f"shapes={contrary}") as server:
        client, log = server.client, io.StringIO()
        server.app.state.core.recorder._decision_log = log
        images = [shape() for _ in range(120)]
        answers = [client.predict(image, case=f"case {number // 3}") for number, (image, _) in enumerate(images)]
        odd = [client.predict(foreign()) for _ in range(20)]
        client.predict(images[0][0])  # a copy
        assert {answer.model.version for answer in answers} == {certified.info.version}

        waiting = {review.decision_id for review in client.reviews(limit=500).reviews}
        drawn = [answer for answer in answers if answer.decision_id in waiting and not answer.abstain]
        for answer, (_, label) in zip(answers, images, strict=True):
            # Verdicts outside the sample side with the shadow.
            if answer in drawn or answer.abstain:
                client.give_verdict(answer.decision_id, label)
            else:
                client.give_verdict(answer.decision_id, OTHER[label])
        report = seen(client, 141)

        assert (report.images, report.skipped, report.failed) == (141, 0, 0)
        assert report.live.answered == sum(not each.abstain for each in [*answers, *odd, answers[0]])
        assert (report.live.judged, report.live.errors) == (len(drawn), 0)
        assert report.shadow.errors == report.shadow.judged == report.verdicts >= len(drawn) > 10
        assert report.error_difference.low > 0
        assert report.labels_unknown_to_readers == []
        assert report.shadow.model.version not in log.getvalue() + server.http.get("/metrics").text
        assert (len(log.getvalue().splitlines()), metric(server.http, "demur_predictions_total")) == (141, 141)
        assert [model.version for model in client.models()] == [certified.info.version]
        assert client.case("case 0").images == 3

        with pytest.raises(ClientError, match="no certificate"):
            client.promote("shapes", report.shadow.model.version)
        assert "reloaded" not in [event.kind for event in client.watch("shapes").events]


def test_a_shadow_that_hangs_or_dies_is_skipped_whatever_the_images_show(certified, contrary, tmp_path, monkeypatch):
    monkeypatch.setattr(shadowing, "MAX_WAITING", 5)
    with serve_in_thread([certified], database=tmp_path / "r.db", shadow=f"shapes={contrary}") as server:
        client = server.client
        client.predict(shape()[0])
        seen(client, 1)
        child = psutil.Process(shadows_process(server))
        child.send_signal(signal.SIGSTOP)
        large = encode(draw_shape("disc", np.random.default_rng(0)).resize((900, 900)), "BMP")
        client.predict(shape()[0])
        wait_until(lambda: not server.app.state.core.shadowings["shapes"]._waiting)  # it is stuck on that one
        for _ in range(10):
            assert client.predict(large).label == client.predict(shape("disc")[0]).label == "disc"
        assert metric(server.http, "demur_shadow_images_total", outcome="skipped") == 15
        child.kill()
        report = seen(client, 22)
        assert (report.images, report.skipped, report.failed) == (7, 15, 1)


def test_a_stop_counts_what_a_stuck_shadow_leaves(certified, contrary, tmp_path, monkeypatch):
    monkeypatch.setattr(shadowing, "CLOSING_SECONDS", 3)
    settings = {"database": tmp_path / "r.db", "shadow": f"shapes={contrary}"}
    with serve_in_thread([certified], **settings) as server:
        psutil.Process(shadows_process(server)).send_signal(signal.SIGSTOP)
        server.client.predict_many([shape()[0] for _ in range(10)])
        wait_until(lambda: len(server.app.state.core.shadowings["shapes"]._waiting) < 10)
    with serve_in_thread([certified], **settings) as server:
        report = server.client.shadow("shapes")
        assert report.images + report.skipped == 10


def shadows_process(server):
    return server.app.state.core.shadowings["shapes"]._process._child.process.pid


def test_a_promotion_drops_no_request_and_holds_on_replicas_and_after_a_restart(certified, successor, database):
    old, new = certified.info.version, Predictor(successor).info.version

    def serve():
        return serve_in_thread([certified], database=database, shadow=f"shapes={successor}")

    def version_on(server):
        answer = server.client.predict(shape()[0])
        return answer.guarantee and (answer.model.name, answer.model.version)

    with serve() as first, serve() as second, ThreadPoolExecutor(2) as pool:
        stop = Event()
        traffic = [
            pool.submit(lambda each=each: {version_on(each) for _ in iter(stop.is_set, True)})
            for each in (first, second)
        ]
        try:
            assert first.client.promote("shapes", new, reason="It is better").version == new
            assert version_on(first) == ("shapes", new)
            assert version_on(second) != ("shapes", old)  # at no time does the old guarantee go out again
            wait_until(lambda: version_on(second) == ("shapes", new))
            assert second.client.promote("shapes", new).version == new  # sent twice
        finally:
            stop.set()
        assert all(set() < each.result() <= {None, ("shapes", old), ("shapes", new)} for each in traffic)
        [event] = second.client.watch("shapes").events
        assert (event.kind, event.cause, event.version, event.reason) == ("reloaded", "promoted", new, "It is better")
        assert metric(second.http, "demur_model_info", version=new) == metric(second.http, "demur_model_info") == 1

    with serve() as first, serve() as second:
        assert version_on(first) == version_on(second) == ("shapes", new)
        assert first.client.shadow("shapes").was_live
        assert second.http.post("/models/shapes/promote").json()["version"] == old
        wait_until(lambda: version_on(first) == ("shapes", old))
    with serve() as restarted:
        assert version_on(restarted) == ("shapes", old)


def test_going_back_restores_a_suspension(certified, successor, tmp_path):
    def serve():
        return serve_in_thread([certified], database=tmp_path / "r.db", audit_rate=1, shadow=f"shapes={successor}")

    with serve() as server:
        client = server.client
        while (answer := client.predict(shape()[0])).watch.status != "suspended":
            client.give_verdict(answer.decision_id, OTHER[answer.label])
        client.promote("shapes", client.shadow("shapes").shadow.model.version)
        assert client.predict(shape()[0]).guarantee.max_error == 0.05
    with serve() as server:
        assert server.client.shadow("shapes").shadow.status == "suspended"
        assert server.client.promote("shapes", certified.info.version).guarantee is None
        answer = server.client.predict(shape()[0])
        assert (answer.abstain, answer.watch.status) == (True, "suspended")


@pytest.mark.parametrize("restart", [False, True])
def test_late_verdicts_take_the_guarantee_from_the_old_versions_open_case(caller, successor, tmp_path, restart):
    def serve():
        return serve_in_thread([caller], database=tmp_path / "r.db", audit_rate=1, shadow=f"slides={successor}")

    with ExitStack() as stack:
        client = stack.enter_context(serve()).client
        for _ in range(SIZE):
            an_answer(caller, client, "square", case="open")
        answers = [an_answer(caller, client, case=f"case {number}") for number in range(30)]
        client.promote("slides", Predictor(successor).info.version)
        if restart:
            stack.close()
            client = stack.enter_context(serve()).client
        for answer in answers:
            client.give_verdict(answer.decision_id, OTHER[answer.label])
        assert (client.shadow("slides").shadow.status, client.watch("slides").status) == ("suspended", "ok")
        closed = client.close_case("open")
        assert (closed.guarantee, "suspended" in closed.reasons) == (None, True)


def test_late_verdicts_also_suspend_a_version_on_the_same_images(certified_model, tmp_path):
    folder = shutil.copytree(certified_model, tmp_path / "shapes")
    with serve_in_thread([first := Predictor(folder)], database=tmp_path / "r.db", audit_rate=1) as server:
        answers = [an_answer(first, server.client) for _ in range(30)]
        assert run_cli("calibrate", folder, certified_model.parent / "data", "--max-error", 0.1).code == 0
        assert server.client.reload("shapes").version != first.info.version
        for answer in answers:
            server.client.give_verdict(answer.decision_id, OTHER[answer.label])
        assert server.client.predict(shape()[0]).watch.status == "suspended"


def test_the_unsettled_count_alike_whichever_version_was_live():
    disc, square = Said("disc", True), Said("square", True)
    agreed = [Sampled(unit, 1, disc, disc, "disc", False) for unit in range(200)]
    unsettled = [Sampled(unit, 1, disc, square, None, True) for unit in range(200, 240)]
    mixed = [*unsettled[:20], *(image.reversed for image in unsettled[20:])]
    *_, differences = _allowing_for_the_unsettled((*agreed, *mixed))
    assert differences["error"].low < -40 / 240 and differences["error"].high > 40 / 240


def test_the_intervals_allow_for_looks_and_for_cannot_tell(caller, successor, tmp_path):
    with serve_in_thread([caller], database=tmp_path / "r.db", audit_rate=1, shadow=f"slides={successor}") as server:
        client = server.client
        for _ in range(100):
            answer = an_answer(caller, client)
            client.give_verdict(answer.decision_id, answer.label)
        before = seen(client, 100, "slides")
        for label in ["disc"] * 3 + ["square"] * (SIZE - 3):
            an_answer(caller, client, label, case="slide")
        client.close_case("slide")
        for look in waiting_for(client, case="slide")[:3]:
            client.give_verdict(look, "square")  # so the model's three discs were none
        with_looks = seen(client, 100 + SIZE, "slides")
        assert (with_looks.unsettled, with_looks.live.errors) == (3, 0)
        assert with_looks.live.error.high > 1.5 * before.live.error.high

        for _ in range(20):
            client.give_verdict(an_answer(caller, client).decision_id, None)
        report = seen(client, 120 + SIZE, "slides")
        assert report.unsettled == 23
        assert min(report.live.forced_error.high, report.shadow.forced_error.high) > 23 / 123


def test_promoting_a_shadow_that_the_sample_speaks_against_is_warned_of(page, certified, successor, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "r.db", audit_rate=1, shadow=f"shapes={successor}") as server:
        answers = [an_answer(certified, server.client) for _ in range(20)]
        assert not seen(server.client, 20).shadow.exceeds_its_promise
        for answer in answers:
            server.client.give_verdict(answer.decision_id, OTHER[answer.label])
        page.goto(f"{server.url}/status")
        page.get_by_role("button", name="Promote the shadow").click()
        expect(page.locator("#ruling")).to_contain_text("wrong more often than it promises")
        assert "wrong more often than it promises" in server.http.post("/models/shapes/promote").headers["warning"]


def test_a_version_that_is_misplaced_or_misspelt_does_not_swap_them(certified, successor, tmp_path):
    live = certified.info.version
    with serve_in_thread([certified], database=tmp_path / "r.db", shadow=f"shapes={successor}") as server:
        assert server.http.post("/models/shapes/promote", params={"version": live}).json()["version"] == live
        assert server.http.post("/models/shapes/promote", json={"verison": live}).status_code == 422
        assert server.http.post(f"/models/shapes/promote?version={live}", json={"version": "other"}).status_code == 422
        assert server.client.models()[0].version == live


def test_an_image_that_was_labelled_only_under_other_classes_keeps_its_verdict(certified, model, tmp_path):
    edit(model, lambda fields: fields.update(labels=["disc", "box"]))
    uncertified = Predictor(replace(load_bundle(model), name="shapes"))
    images = [shape("disc")[0] for _ in range(5)]
    shadow = f"shapes={certified.folder}"
    with serve_in_thread([uncertified], database=tmp_path / "r.db", audit_rate=1, shadow=shadow) as server:
        client = server.client
        client.predict_many(images)
        seen(client, 5)
        client.promote("shapes", certified.info.version)
        for image in images:
            client.give_verdict(client.predict(image).decision_id, "disc")
        assert seen(client, 10).verdicts == 5
    assert run_cli("verdicts", tmp_path / "r.db", "--model", "shapes", "--out", tmp_path / "out").code == 0
    assert len(list((tmp_path / "out/images").iterdir())) == 5


def test_once_the_promoted_folder_is_the_live_one_restarts_follow_the_flags(certified, successor, tmp_path):
    def history(live, **settings):
        with serve_in_thread([Predictor(live)], database=tmp_path / "r.db", **settings) as server:
            assert server.client.models()[0].version == Predictor(live).info.version
            return [event.cause for event in server.client.watch("shapes").events]

    with serve_in_thread([certified], database=tmp_path / "r.db", shadow=f"shapes={successor}") as server:
        server.http.post("/models/shapes/promote")
    live = shutil.copytree(successor, tmp_path / "shapes")
    assert history(live) == history(live) == ["promoted", "promoted"]
    data = write_shapes(tmp_path / "data", per_class=100, seed=43)
    assert run_cli("calibrate", live, data, "--max-error", 0.1).code == 0
    assert history(live) == history(live, shadow=f"shapes={successor}") == ["promoted", "promoted"]


def test_a_new_candidate_in_the_old_folder_is_promoted_and_not_gone_back_to(certified_model, successor, tmp_path):
    first = shutil.copytree(certified_model, tmp_path / "shapes")

    def serve():
        return serve_in_thread([Predictor(first)], database=tmp_path / "r.db", shadow=f"shapes={successor}")

    with serve() as server:
        server.http.post("/models/shapes/promote")
        data = write_shapes(tmp_path / "data", per_class=100, seed=44)
        assert run_cli("calibrate", first, data, "--max-error", 0.1).code == 0
        server.client.reload("shapes")
        server.client.promote("shapes", Predictor(first).info.version)
    with serve() as server:
        assert server.client.models()[0].version == Predictor(first).info.version
        assert [event.cause for event in server.client.watch("shapes").events] == ["promoted", None, "promoted"]


def test_a_shadow_is_certified_while_it_runs_and_stays_promoted_when_it_is_certified_again(certified, model, tmp_path):
    def calibrate(seed):
        data = write_shapes(tmp_path / str(seed), per_class=100, seed=seed)
        assert run_cli("calibrate", model, data, "--max-error", 0.1).code == 0
        return Predictor(model).info.version

    def serve(shadow):
        return serve_in_thread([certified], database=tmp_path / "r.db", shadow=f"shapes={shadow}")

    with serve(model) as server:
        version = calibrate(41)
        assert server.http.post("/models/shapes/promote", json={"version": version}).status_code == 409
        server.client.reload("shapes")
        server.client.promote("shapes", version)
    version = calibrate(42)
    with serve(model) as server:
        assert server.client.models()[0].version == version
    with serve(shutil.copytree(model, tmp_path / "a copy")) as server:  # which was never promoted
        assert server.client.models()[0].version == certified.info.version
        assert server.client.watch("shapes").events[-1].by == "A restart"


def test_disputes_widen_the_comparison_and_images_that_made_a_model_are_no_evidence(
    certified, contrary, shapes, tmp_path
):
    with laboratory(certified, tmp_path / "r.db", shadow=f"shapes={contrary}") as lab:
        for number in range(60):
            answer = an_answer(certified, lab.head)
            lab.first.give_verdict(answer.decision_id, OTHER[answer.label] if number % 4 else answer.label)
        for file in sorted((shapes / "disc").iterdir())[:40]:
            lab.head.predict(file)
        report = seen(lab.head, 100)
        assert (report.verdicts, report.unsettled, report.live.errors) == (15, 45, 0)
        assert report.error_difference.low < 0 < report.error_difference.value
        assert report.images == 100 and 60 < report.drawn < 80  # a fifth of the shapes were kept for testing


def test_bad_flags_get_one_line_and_no_database(certified_model, successor, tmp_path):
    database = ("--database", tmp_path / "r.db")
    damaged = shutil.copytree(successor, tmp_path / "damaged")
    next(damaged.glob("weights*")).write_text("")
    for flags, cause in [
        (("--shadow", "shapes=digits", *database), "another task"),
        (("--shadow", f"cells={successor}", *database), "'cells', which is not served"),
        (("--shadow", successor, *database), "NAME=FOLDER"),
        (("--shadow", f"shapes={damaged}", *database), "is damaged"),
        (("--shadow", f"shapes={successor}"), "needs --database"),
    ]:
        done = run_cli("serve", certified_model, *flags)
        errors = [line for line in done.err.splitlines() if not line.startswith("Loaded")]
        assert (done.code, len(errors), cause in errors[0]) == (1, 1, True), done.err
    assert not (tmp_path / "r.db").exists()


def test_an_operator_promotes_and_goes_back_from_the_page(page, certified, successor, tmp_path):
    old, new = certified.info.version, Predictor(successor).info.version
    with laboratory(certified, tmp_path / "r.db", shadow=f"shapes={successor}") as lab:
        for image, label in (shape() for _ in range(12)):
            lab.first.give_verdict(lab.head.predict(image).decision_id, label)
        seen(lab.head, 12)
        with pytest.raises(ClientError) as refused:
            lab.first.promote("shapes", new)
        assert refused.value.problem.status == 403

        page.goto(f"{lab.url}/status")
        page.get_by_role("button", name="Enter an operator's key").click()
        enter_key(page, "head-key")
        expect(page.locator("#shadow")).to_contain_text("it has seen 12 images")
        expect(page.locator("#shadow")).to_contain_text("do not yet show which")
        expect(page.locator("#shadow-table tr", has_text="Version")).to_contain_text(f"{old}{new}")
        for button, live, rate in (("Promote the shadow", new, "5%"), (f"Go back to version {old}", old, "2%")):
            page.get_by_role("button", name=button).click()
            expect(page.locator("#ruling")).to_contain_text(f"to at most {rate} wrong")
            page.fill("#reason", "As agreed")
            page.get_by_role("button", name="Confirm").click()
            expect(page.locator("#heading")).to_contain_text(live)
            expect(page.locator("#shadow")).to_contain_text("12 of them with a verdict")
        expect(page.locator("#events")).to_contain_text("head promoted this version")
        expect(page.locator("#events")).to_contain_text("head went back to this version")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
