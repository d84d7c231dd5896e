"""A second model on the live images, its promotion, and the way back."""

import io
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from demur import Predictor
from demur.client import ClientError
from demur.serving import shadowing
from support import draw_shape, edit, encode, run_cli, write_shapes
from support.laboratory import an_answer, laboratory
from support.servers import metric, serve_in_thread, wait_until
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


def seen(client, images):
    return wait_until(
        lambda: (report := client.shadow("shapes")).images + report.skipped >= images and report, pause=0.1
    )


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
        assert all(each.result() for each in traffic)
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
        page.fill("#key", "head-key")
        page.press("#key", "Enter")
        expect(page.locator("#shadow")).to_contain_text("it has seen 12 images")
        expect(page.locator("#shadow")).to_contain_text("do not yet show which")
        expect(page.locator("#shadow-table tr", has_text="Version")).to_contain_text(f"{old}{new}")
        for button, live in (("Promote the shadow", new), (f"Go back to version {old}", old)):
            page.get_by_role("button", name=button).click()
            expect(page.locator("#ruling")).to_contain_text("at most 5% wrong")
            page.fill("#reason", "As agreed")
            page.get_by_role("button", name="Confirm").click()
            expect(page.locator("#heading")).to_contain_text(live)
            expect(page.locator("#shadow")).to_contain_text("12 of them with a verdict")
        expect(page.locator("#events")).to_contain_text("head promoted this version")
        expect(page.locator("#events")).to_contain_text("head went back to this version")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
