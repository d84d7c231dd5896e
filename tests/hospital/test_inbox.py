import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from demur.hospital import inbox as inbox_module
from demur.hospital.inbox_folder import InboxFolder
from demur.schema.outbox import Result
from support.databases import query
from support.dicom import as_a_file, instance, said
from support.hospital import drained
from support.laboratory import waiting_for
from support.servers import metric, serve_in_thread, wait_until
from support.slides import SIZE
from support.traffic import foreign, shape


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@contextmanager
def watching(predictor, database, inbox, **settings):
    usual = {"database": database, "inbox": inbox, "inbox_settle_seconds": 0.05, "audit_rate": 0}
    with serve_in_thread([predictor], **usual | settings) as server:
        yield server


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return content


def result(path):
    wait_until(path.exists)
    return Result.model_validate_json(path.read_text())


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def looks(monkeypatch):
    """Waits until the inbox has been listed so many more times."""
    listed, files = [], InboxFolder.files
    monkeypatch.setattr(InboxFolder, "files", lambda *args: (len(args) == 2 and listed.append(1), files(*args))[1])

    def wait(times):
        listed.clear()
        wait_until(lambda: len(listed) >= times)

    return wait


def test_a_subfolder_is_a_case_and_its_results_lie_beside_its_files(caller, database, inbox):
    labels = {f"S-17/row {number % 2}/{number}.png": "disc" if number < 2 else "square" for number in range(SIZE)}
    sent = {name: put(inbox / name, shape(label)[0]) for name, label in (labels | {"alone.png": "disc"}).items()}
    put(inbox / "S-17/notes.txt", b"No image")
    with watching(caller, database, inbox, quiet_seconds=0.5) as server:
        wait_until(lambda: list(inbox.glob("done/S-17/case.*.json")))
        server.client.give_verdict(waiting_for(server.client, case="S-17")[0], "disc")
        drained(server)
        assert (server.client.case("S-17").sources, server.client.case("S-17").unreadable) == (["inbox"], 0)
    for name, content in sent.items():
        decision = result(inbox / f"done/{name}.json").data
        assert ((inbox / "done" / name).read_bytes(), decision.file) == (content, name)
        assert (decision.prediction.label, decision.case) == (
            labels.get(name, "disc"),
            "S-17" if name in labels else None,
        )
    [verdict] = map(result, inbox.glob("done/S-17/*/*.png.verdict.*.json"))
    assert (verdict.type, verdict.data.verdict.label) == ("verdict.given", "disc")
    changes = sorted(inbox.glob("done/S-17/case.*.json"), key=lambda path: int(path.name.split(".")[1]))
    assert [(each.type, each.data.case, each.data.call) for each in map(result, changes)] == [
        ("case.waiting", "S-17", None),
        ("case.done", "S-17", "positive"),
    ]
    assert files_in(inbox / "failed") == ["S-17/notes.txt", "S-17/notes.txt.json"]
    assert len(files_in(inbox)) == 2 * len(sent) + 5


def test_a_file_that_is_still_open_is_not_taken_though_it_could_be_read(certified, sqlite, inbox, monkeypatch):
    monkeypatch.setattr(inbox_module, "PATIENCE_IF_OPEN", 10_000)
    wait_for_looks, content = looks(monkeypatch), as_a_file(instance())
    with watching(certified, sqlite, inbox, quiet_seconds=0.1) as server:
        put(inbox / "S/first.png", shape()[0])
        with (inbox / "S/copied.dcm").open("wb", buffering=0) as file:
            file.truncate(len(content))  # as Windows does
            file.write(content[:-300])
            result(inbox / "done/S/first.png.json")
            wait_for_looks(40)
            assert (server.client.case("S").images, server.client.case("S").closed) == (1, False)
            file.write(content[-300:])
        probability = result(inbox / "done/S/copied.dcm.json").data.prediction.probability
        assert probability == pytest.approx(certified.predict(content).probability)


def test_a_writer_that_stalls_or_renames_gets_one_decision(certified, sqlite, inbox, monkeypatch):
    monkeypatch.setattr(inbox_module, "PATIENCE_IF_DAMAGED", 10_000)
    wait_for_looks, content = looks(monkeypatch), shape()[0]
    with watching(certified, sqlite, inbox) as server:
        put(inbox / "S/slow.png", content[:200])
        unfinished = ["S/a.png.part", "S/.b.png", "T.tmp/c.png"]
        for name in unfinished:
            put(inbox / name, shape()[0])
        wait_for_looks(20)
        assert files_in(inbox) == sorted([*unfinished, "S/slow.png"])
        put(inbox / "S/slow.png", content)
        (inbox / "T.tmp").rename(inbox / "T")
        assert (result(inbox / "done/S/slow.png.json").data.case, result(inbox / "done/T/c.png.json").data.case) == (
            "S",
            "T",
        )
        assert (server.client.case("S").images, server.client.case("S").unreadable) == (1, 0)


def test_each_failure_has_its_reason(certified, sqlite, inbox, tmp_path, hook):
    reasons = {
        "S/cut.png": (shape()[0][:200], "truncated"),
        "S/empty.png": (b"", "empty"),
        "S/large.png": (bytes(20_000), "10,000 bytes"),
        "S/report.dcm": (as_a_file(instance(sop_class="1.2.840.10008.5.1.4.1.1.66.4")), "no image"),
        f"{'x' * 129}/a.png": (shape()[0], "128 characters"),
        "junk.png": (b"junk" * 50, "not an image"),
    }
    for name, (content, _) in reasons.items():
        put(inbox / name, content)
    put(tmp_path / "secret.png", shape()[0])
    (inbox / "link.png").symlink_to(tmp_path / "secret.png")
    os.mkfifo(inbox / "pipe")
    with watching(certified, sqlite, inbox, max_body_bytes=10_000, **hook.settings) as server:
        for name, (content, reason) in reasons.items():
            wait_until((inbox / "failed" / name).exists)
            assert reason in result(inbox / f"failed/{name}.json").data.reason
            assert (inbox / "failed" / name).read_bytes() == content
        assert all("plain files" in result(inbox / f"failed/{name}.json").data.reason for name in ("link.png", "pipe"))
        assert server.client.case("S").unreadable == 3
        drained(server)
    assert sorted(each["data"]["file"] for each in hook.taken) == [
        "S/cut.png",
        "S/empty.png",
        "S/large.png",
        "junk.png",
    ]
    assert files_in(inbox / "done") == []


def test_a_failed_file_that_is_moved_back_is_tried_again(certified, sqlite, inbox):
    put(inbox / "S/a.png", shape()[0])
    with watching(certified, sqlite, inbox, max_body_bytes=10):
        wait_until((inbox / "failed/S/a.png").exists)
    (inbox / "failed/S/a.png").rename(inbox / "S/a.png")
    with watching(certified, sqlite, inbox) as server:
        assert result(inbox / "done/S/a.png.json").data.prediction
        assert (server.client.case("S").images, server.client.case("S").unreadable) == (1, 0)


def test_a_name_that_is_used_again_overwrites_nothing(certified, sqlite, inbox):
    names = [
        "scan.png",
        "scan.png",
        "é" * 125 + ".png",
        os.fsdecode(b"caf\xe9/\xff.png"),
        os.fsdecode(b"caf\xe8/a.png"),
    ]
    with watching(certified, sqlite, inbox) as server:
        sent = {}
        for name in names:
            content, label = shape()
            sent[put(inbox / name, content)] = label
            wait_until(lambda name=name: not (inbox / name).exists())
        drained(server)
        assert sorted(each.case for each in server.client.cases().cases) == ["caf\\xe8", "caf\\xe9"]
    found = {path.read_bytes(): result(Path(f"{path}.json")).data.prediction.label for path in inbox.rglob("*.png")}
    assert found == sent


def test_a_file_that_was_decided_but_not_moved_is_not_decided_again(certified, database, inbox, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied", "Nonymous.png")

    content = put(inbox / "S/Nonymous.png", shape()[0])
    with monkeypatch.context() as patch, watching(certified, database, inbox) as server:
        patch.setattr(InboxFolder, "finish", refuse)
        first = result(inbox / "done/S/Nonymous.png.json")
        error = wait_until(lambda: server.http.get("/outbox").json()["inbox"]["error"])
        assert error == "A file of the inbox cannot be read or moved: Permission denied."
        assert (metric(server.http, "demur_inbox_up"), metric(server.http, "demur_inbox_waiting")) == (0, 1)
    with watching(certified, database, inbox):
        wait_until((inbox / "done/S/Nonymous.png").exists)
        put(inbox / "S/Nonymous.png", content)
        wait_until(lambda: not (inbox / "S/Nonymous.png").exists())
    assert query(database, "SELECT id FROM decisions") == [(first.data.decision_id,)]
    assert [path.read_bytes() for path in inbox.rglob("*.png")] == [content] * 2


def test_two_replicas_share_an_inbox(certified, postgres, inbox):
    database = postgres.new_database()
    with watching(certified, database, inbox) as server, watching(certified, database, inbox):
        for number in range(40):
            put(inbox / f"S/{number}.png", shape()[0])
        wait_until(lambda: not files_in(inbox / "S"))
        drained(server)
    assert query(database, "SELECT count(*) FROM decisions") == [(40,)]
    assert files_in(inbox) == sorted(f"done/S/{number}.png{suffix}" for number in range(40) for suffix in ("", ".json"))


def test_dicom_from_the_inbox_is_reported_to_the_peer_and_a_mask_comes_with_its_result(heads, sqlite, inbox, pacs):
    image = instance()
    with watching(heads, sqlite, inbox, dicom_peer=pacs.address) as server:
        server.client.predict(as_a_file(instance()))
        put(inbox / "photo.png", foreign())
        put(inbox / "IM0001", as_a_file(image))
        decision = result(inbox / "done/IM0001.json").data
        assert result(inbox / "done/photo.png.json").data.prediction.mask.png
        drained(server)
    [report] = pacs.documents(1)
    assert (report.PatientID, said(report, "Decision id")) == (image.PatientID, [decision.decision_id])
    assert decision.case == decision.dicom.study == image.StudyInstanceUID


def test_finished_files_are_never_listed_and_their_folders_go(certified, sqlite, inbox, monkeypatch):
    monkeypatch.setattr(inbox_module, "EMPTY_FOLDER_SECONDS", 0)
    listed, scandir = set(), os.scandir
    put(inbox / "S/deep/a.png", shape()[0])
    put(inbox / "S/Thumbs.db", b"")
    (inbox / "made ready").mkdir()
    with monkeypatch.context() as patch, watching(certified, sqlite, inbox, quiet_seconds=0.1):
        patch.setattr(os, "scandir", lambda path: (listed.add(Path(path)), scandir(path))[1])
        wait_until(lambda: not (inbox / "S").exists())
    assert sorted(path.name for path in inbox.iterdir()) == ["done", "failed", "made ready"]
    assert (inbox / "done/S/Thumbs.db").exists()
    assert inbox in listed and not any("done" in path.parts for path in listed)


def test_a_share_that_is_unmounted_loses_nothing(certified, sqlite, inbox, tmp_path):
    put(inbox / "a.png", foreign())
    with watching(certified, sqlite, inbox) as server:
        decision = result(inbox / "done/a.png.json").data.decision_id
        wait_until((inbox / "done/a.png").exists)
        inbox.rename(tmp_path / "share")
        inbox.mkdir()  # the mount point
        server.client.give_verdict(decision, "disc")
        wait_until(lambda: json.dumps(server.http.get("/outbox").json()).count("Mount the share") == 2)
        inbox.rmdir()
        (tmp_path / "share").rename(inbox)
        wait_until(lambda: list(inbox.glob("done/a.png.verdict.*.json")))


def test_once_done_is_cleared_a_verdict_still_lies_beside_no_other_image(certified, sqlite, inbox):
    with watching(certified, sqlite, inbox) as server:
        first = put(inbox / "scan.png", foreign())
        decision = result(inbox / "done/scan.png.json").data.decision_id
        wait_until((inbox / "done/scan.png").exists)
        shutil.rmtree(inbox / "done")
        second = put(inbox / "scan.png", foreign())
        [renamed] = wait_until(lambda: list(inbox.glob("done/scan.*.png")))
        server.client.give_verdict(decision, "disc")
        drained(server)
        assert (renamed.read_bytes(), (inbox / "done/scan.png").exists()) == (second, False)

        put(inbox / "scan.png", first)
        assert result(inbox / "done/scan.png.json").data.decision_id == decision


def test_a_copy_of_an_image_that_has_been_read_gets_its_verdict(certified, sqlite, inbox):
    content = put(inbox / "Done/a.png", foreign())
    with watching(certified, sqlite, inbox) as server:
        server.client.give_verdict(result(inbox / "done/Done/a.png.json").data.decision_id, "disc")
        put(inbox / "Done/b.png", content)
        [verdict] = wait_until(lambda: list(inbox.glob("done/Done/b.png.verdict.*.json")))
    assert result(verdict).data.verdict.label == "disc"


def test_a_study_stays_open_while_a_file_in_no_subfolder_may_be_of_it(certified, sqlite, inbox, monkeypatch):
    monkeypatch.setattr(inbox_module, "PATIENCE_IF_DAMAGED", 10_000)
    wait_for_looks, first = looks(monkeypatch), instance()
    second = as_a_file(instance(like=first))
    put(inbox / "1.dcm", as_a_file(first))
    put(inbox / "2.dcm", second[:-300])
    with watching(certified, sqlite, inbox, quiet_seconds=0.1) as server:
        result(inbox / "done/1.dcm.json")
        wait_for_looks(40)
        assert not server.client.case(first.StudyInstanceUID).closed
        put(inbox / "2.dcm", second)
        wait_until(lambda: server.client.case(first.StudyInstanceUID).closed)
        assert server.client.case(first.StudyInstanceUID).images == 2
