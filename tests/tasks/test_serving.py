"""Findings and masks through a real server: its doors, its record, its audit and its export."""

import json
from base64 import b64decode, b64encode

import httpx
import numpy as np
import pytest
from PIL import Image

from demur import Predictor
from demur.client import Client, NotFoundError, RequestRefusedError, exchanges
from demur.errors import ModelError
from demur.schema import Prediction
from demur.serving.core import Core
from demur.serving.settings import Settings
from release import FIRST, SECOND
from release.clients import run_with_client
from support import WITHOUT_TORCH, encode, run_cli
from support.dicom import instance, said
from support.hospital import Pacs, hospital, storescu
from support.scenes import decoded, draw_blob, draw_scene, read_table, write_scenes, write_table
from support.servers import metric, serve_in_process, serve_in_thread, wait_until

READERS = {"reviewer_keys": "first:1,second:2,third:3", "operator_keys": "head:k", "second_reading_share": 1e-12}


def blob(seed):
    return encode(draw_blob(np.random.default_rng([7, seed]))[0])


def scene(seed, *present):
    return encode(draw_scene(np.random.default_rng([7, seed]), present))


def answered(predictor, make, count):
    """Images on which the model does not abstain."""
    return [image for image in map(make, range(3 * count)) if not predictor.predict(image).abstain][:count]


def test_every_door_gives_the_librarys_answer_without_torch(outliner_model, outliner, finder_model, finder):
    large = encode(draw_blob(np.random.default_rng(1))[0].resize((300, 170)), "TIFF")  # which is decoded in a lane
    with serve_in_process("digits", outliner_model, finder_model, command=WITHOUT_TORCH, DEMUR_WORKERS="2") as server:
        for model, field, images in [(outliner, "mask", [blob(0), large]), (finder, "findings", [scene(0, "disc")])]:
            expected = [model.predict(image) for image in images]
            with Client(server.url) as client:
                single = [client.predict(image, model=model.name) for image in images]
            batch = server.http.post(f"/models/{model.name}/predict/batch", files=[("files", each) for each in images])
            for found in (single, [Prediction(**item["prediction"]) for item in batch.json()["results"]]):
                assert [model.task.columns(each) for each in found] == [
                    pytest.approx(model.task.columns(each), abs=1e-5) for each in expected
                ]
                assert all(each.task == field and each.decision_id and each.watch.status == "ok" for each in found)

        def infer(name, image, **more):
            tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [b64encode(image).decode()]}
            reply = server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor], **more})
            return {each["name"]: each["data"][0] for each in reply.json()["outputs"]} if reply.is_success else reply

        of_a_mask, of_findings = infer("blobs", large), infer("scenes", scene(0, "disc"))
        assert decoded(of_a_mask["png"]).shape == (170, 300)
        assert json.loads(of_a_mask["areas"])["blob"]["pixels"] == decoded(of_a_mask["png"]).sum()
        assert [each["abstain"] for each in json.loads(of_findings["findings"])] == [False, False, True]
        assert [each["name"] for each in server.http.get("/v2/models/blobs").json()["outputs"]] == list(of_a_mask)
        assert infer("blobs", large, outputs=[{"name": "label"}]).status_code == 422

        assert metric(server.http, "demur_predictions_total", model="blobs") == 5
        assert metric(server.http, "demur_findings_total", finding="disc", answer="present") == 3
        assert metric(server.http, "demur_findings_total", finding="bar", answer="abstained") == 3
        assert "iVBOR" not in server.out.read_text() + server.err.read_text()  # how a PNG begins in base64


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda folder: folder.name)
def test_a_released_client_lists_the_models_and_takes_no_new_answer_for_a_class(release, digits, outliner, pair):
    with serve_in_thread([digits, outliner, pair]) as server:
        program = f"""
with client.Client({server.url!r}) as http:
    print(*[model.name for model in http.models()], http.predict({str(FIRST / "images/clear.png")!r}).label)
    for name, image in [("blobs", {blob(0)!r}), ("pair", {scene(0)!r})]:
        print(type(http.predict_many([image], model=name)[0]).__name__)
"""
        assert run_with_client(release, program) == ["digits", "blobs", "pair", "7", "ServerError", "ServerError"]


@pytest.mark.parametrize(
    ("change", "abstains"),
    [
        ({"task": "boxes", "findings": []}, True),
        ({"watch": {"status": "quarantined"}}, True),
        ({"reasons": ["too_dark"]}, True),
        ({"uncertainty": {"score": "novel", "value": 0, "threshold": 1}}, False),
    ],
)
def test_the_client_takes_what_it_does_not_know_for_an_abstention(pair, change, abstains):
    [image] = answered(pair, scene, 1)
    sent = httpx.Response(200, json=pair.predict(image).model_dump(mode="json") | change)
    found = exchanges.predict(image, {}).read(sent)
    assert found.abstain == abstains and all(each.abstain == abstains for each in found.findings)
    assert (found.guarantee is None) == abstains


def test_the_client_reads_a_later_servers_watch_and_models(pair, tmp_path):
    with serve_in_thread([pair], database=tmp_path / "r.db") as server:
        watch, models = server.http.get("/models/pair/watch").json(), server.http.get("/models").json()
    watch["status"] = watch["audit"]["conclusion"] = watch["audit"]["promises"][0]["kind"] = "new"
    watch["events"] = [{"time": watch["time"], "kind": "new", "model": "pair", "version": "1"}]
    models["models"][0] |= {"task": "new", "score": "new"}
    assert exchanges.watch("pair").read(httpx.Response(200, json=watch)).events[0].kind == "new"
    assert exchanges.models().read(httpx.Response(200, json=models)).models[0].task == "new"


def test_an_outline_is_kept_only_with_its_image_and_is_erased_with_it(outliner, database):
    sure = answered(outliner, blob, 1)[0]
    with serve_in_thread([outliner], database=database, audit_rate=0) as server:
        client = server.client
        passed = client.predict(sure)
        assert client.decision(passed.decision_id).prediction.mask.png is None
        with pytest.raises(NotFoundError):
            client.mask(passed.decision_id)

        foreign = encode(Image.new("RGB", (30, 20), "red"))
        held, again = (client.predict(foreign, case="c1") for _ in range(2))
        [review] = client.reviews().reviews
        assert (review.task, review.labels) == ("mask", ["accept", "reject"])
        assert client.mask(again.decision_id) == b64decode(held.mask.png)
        assert client.decision(held.decision_id).prediction.mask.png == held.mask.png
        with pytest.raises(RequestRefusedError, match="accept"):
            client.give_verdict(held.decision_id, "blob")
        client.give_verdict(held.decision_id, "reject")
        assert client.close_case("c1").counts == {"reject": 1}

        client.erase_case("c1")
        with pytest.raises(NotFoundError):
            client.mask(held.decision_id)
        with server.app.state.core.oversight.database.reading() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM outputs").scalar() == 0
            assert tuple(connection.exec_driver_sql("SELECT stored_bytes, needed_bytes FROM state").one()) == (0, 0)


def test_a_verdict_on_one_versions_outline_is_none_on_anothers(outliner_model, outliner, tmp_path):
    foreign, settings = encode(Image.new("RGB", (30, 20), "red")), {"database": tmp_path / "r.db"}
    with serve_in_thread([outliner], **settings) as server:
        server.client.give_verdict(server.client.predict(foreign).decision_id, "accept")
    with serve_in_thread([Predictor(outliner_model, samples=20)], **settings) as server:
        record = server.client.decision(server.client.predict(foreign).decision_id)
    assert (record.verdict, record.waiting) == (None, True)


def test_rejected_outlines_suspend_the_model_and_accepted_ones_only_train(demur, outliner_model, outliner, tmp_path):
    with serve_in_thread([outliner], database=tmp_path / "r.db", audit_rate=1) as server:
        sent = [server.client.predict(image) for image in answered(outliner, blob, 30)]
        for place, each in enumerate(sent):
            server.client.give_verdict(each.decision_id, "accept" if place < 12 else "reject")
        watch = server.client.watch("blobs")
    assert watch.status == "suspended"
    assert watch.audit.promises[0].promise == "at most 10% of answered outlines are wrong, to a reader's eye"

    said = demur("verdicts", tmp_path / "r.db", "--model", "blobs", "--out", tmp_path / "out").out
    rows = read_table(tmp_path / "out/labels.csv")
    assert "18 rejected outlines" in said and len(list((tmp_path / "out/rejected/images").iterdir())) == 18
    assert [(tmp_path / "out" / row["mask"]).read_bytes() for row in rows] == [
        b64decode(each.mask.png) for each in sent[:12]
    ]
    refused = run_cli("train", tmp_path / "out/rejected", "--from", outliner_model, "--out", tmp_path / "wrong")
    assert refused.code == 1 and "still the outline that a reader rejected" in refused.err
    demur("train", tmp_path / "out", "--from", outliner_model, "--epochs", 1, "--out", tmp_path / "adapted")
    assert run_cli("calibrate", outliner_model, tmp_path / "out", "--max-error", 0.5, "--out", tmp_path / "m").code == 1


def test_findings_are_settled_one_by_one(pair, database):
    [image] = answered(pair, lambda seed: scene(seed, "disc"), 1)
    with serve_in_thread([pair], database=database, audit_rate=1, **READERS) as server:
        first, second, third, head = (Client(server.url, api_key=key) for key in "123k")
        with first, second, third, head:
            decision = head.predict(image, case="c1").decision_id
            for wrong in ("disc", {"disc": True}, {"disc": True, "square": False, "bar": False}):
                with pytest.raises(RequestRefusedError, match="for each of"):
                    first.give_verdict(decision, wrong)

            # Each reader slips once, and no two readings are alike.
            assert first.give_verdict(decision, {"disc": False, "square": False}).waiting
            assert [each.can_settle for each in head.disagreements("pair").disagreements] == [True]
            assert second.decision(decision).verdicts == []
            assert second.give_verdict(decision, {"disc": True, "square": False}).waiting
            record = third.give_verdict(decision, {"disc": True, "square": True})
            assert (record.waiting, record.verdict.findings) == (False, {"disc": True, "square": False})
            assert record.verdicts[-1].findings == {"disc": True, "square": True}

            audit = head.watch("pair").audit
            assert [(each.kind, each.label, each.judged, each.errors) for each in audit.promises] == [
                *(("error", "disc", 1, 0), ("miss", "disc", 1, 0)),
                *(("error", "square", 1, 0), ("miss", "square", 0, 0)),
            ]
            assert (audit.drawn, audit.verdicts, head.disagreements("pair").disagreements) == (1, 1, [])
            assert (head.readers("pair").overall.images, head.readers("pair").overall.agreed) == (2, 1)
            case = head.close_case("c1")
            assert (case.task, case.counts, case.shares["disc"].share, case.shares["square"].share) == (
                "findings",
                {"disc": 1},
                1,
                0,
            )


def test_one_broken_finding_suspends_the_model_and_every_finding_then_abstains(finder, tmp_path):
    """Each image abstains, for its bar. Its other findings are answers all the same, and are audited."""
    with serve_in_thread([finder], database=tmp_path / "r.db", audit_rate=1) as server:
        sent = [server.client.predict(scene(seed, *["disc"] * (seed % 2))) for seed in range(30)]
        for seed, each in enumerate(sent):
            server.client.give_verdict(each.decision_id, {"disc": bool(seed % 2), "square": True, "bar": None})
        wait_until(lambda: server.client.watch("scenes").status == "suspended")
        watch, later = server.client.watch("scenes"), server.client.predict(scene(99))
    assert [(each.label, each.conclusion) for each in watch.audit.promises] == [
        ("disc", "inconclusive"),
        ("square", "broken"),
    ]
    assert later.guarantee is None and all(each.abstain and "suspended" in each.reasons for each in later.findings)


def test_findings_export_with_blanks(demur, pair_model, pair, tmp_path):
    with serve_in_thread([pair], database=tmp_path / "r.db", audit_rate=1) as server:
        for seed in range(20):
            decision = server.client.predict(scene(seed, *["disc", "square"][: seed % 3])).decision_id
            server.client.give_verdict(decision, {"disc": seed % 3 > 0, "square": None if seed == 5 else seed % 3 > 1})
    demur("verdicts", tmp_path / "r.db", "--model", "pair", "--out", tmp_path / "out")
    rows = [
        (row["disc"], row["square"], row["random_sample"], row["sample_gaps"])
        for row in read_table(tmp_path / "out/labels.csv")
    ]
    assert rows[3:6] == [("0", "0", "true", "0"), ("1", "0", "true", "0"), ("1", "", "true", "0")]
    demur("train", tmp_path / "out", "--from", pair_model, "--epochs", 1, "--out", tmp_path / "adapted")
    assert Predictor(tmp_path / "adapted").info.labels == ["disc", "square"]


def test_a_blank_in_an_export_counts_against_its_own_finding_alone(demur, pair_model, tmp_path):
    rows = read_table(write_scenes(tmp_path, 450, seed=11))
    cells = [(row["path"], row["disc"], row["square"] if place % 8 else "", 0) for place, row in enumerate(rows)]
    export = write_table(tmp_path / "export.csv", [("path", "disc", "square", "sample_gaps"), *cells])
    assert "got no label" in demur("evaluate", pair_model, export, "--out", tmp_path / "r", "--changed-images", 0).out
    demur("calibrate", pair_model, export, "--max-error", 0.05, "--max-miss", 0.5, "--out", tmp_path / "m")
    assert Predictor(tmp_path / "m").info.guarantee.findings == ["disc"]


def test_what_a_reader_leaves_open_or_the_model_does_is_no_loss_to_the_rest(finder, tmp_path):
    images = [scene(seed, "disc") for seed in range(20)]
    images = [image for image in images if not any(each.abstain for each in finder.predict(image).findings[:2])][:6]
    with serve_in_thread([finder], database=tmp_path / "r.db", audit_rate=1) as server:
        sent = [server.client.predict(image, case="c1").decision_id for image in images]
        for place, decision in enumerate(sent):
            server.client.give_verdict(
                decision, {"disc": place > 1, "square": False, "bar": None if place % 2 else True}
            )
        page = server.http.get("/models/scenes/disagreements", params={"limit": 2}).json()
        case = server.client.close_case("c1")
    assert [each["decision_id"] for each in page["disagreements"]] == [sent[1], sent[0]]
    assert case.counts == {"disc": 4, "bar": 3}
    assert (case.shares["disc"].share, case.shares["bar"].share) == (pytest.approx(4 / 6), 1)


@pytest.mark.parametrize(("model", "make"), [("outliner", draw_blob), ("pair", None)])
def test_the_watch_sees_drift(request, model, make):
    predictor, rng = request.getfixturevalue(model), np.random.default_rng(0)
    with serve_in_thread([predictor]) as server:
        for _ in range(150):
            picture = make(rng)[0] if make else draw_scene(rng, ["disc"])
            found = server.client.predict(encode(picture.point(lambda value: value * 0.7)))
    assert (found.watch.status, found.guarantee) == ("drifted", None)


def test_only_a_classifier_can_have_a_shadow(pair, pair_model, tmp_path):
    with pytest.raises(ModelError, match="evaluate --against"):
        Core(Settings(database=tmp_path / "r.db", shadow=[f"pair={pair_model}"]), [pair])


def test_a_dicom_report_gives_only_the_findings_that_were_answered(finder, tmp_path):
    pacs = Pacs(tmp_path / "pacs").start()
    scene = np.asarray(draw_scene(np.random.default_rng(1), ["disc"]))
    try:
        with hospital([finder], tmp_path / "reviews.db", pacs) as server:
            storescu(server.dicom, instance(scene))
            [review] = server.client.reviews().reviews
            server.client.give_verdict(review.decision_id, {"disc": False, "square": True, "bar": None})
            by_the_model, verified = pacs.documents(2)
    finally:
        pacs.stop()

    def findings(report):
        return dict(zip(said(report, "Finding"), said(report, "Presence"), strict=True))

    assert findings(by_the_model) == {"disc": "present", "square": "absent"}
    assert (said(by_the_model, "Status"), said(by_the_model, "Reason")) == (["needs review"], ["uncertified, on bar"])
    assert len(said(by_the_model, "Probability")) == len(said(by_the_model, "Variance")) == 2
    assert findings(verified) == {"disc": "absent", "square": "present", "bar": "cannot tell"}
