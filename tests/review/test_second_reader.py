"""Second and third readings, through a real server."""

import csv

import pytest

from demur.client import AuthenticationError, RequestRefusedError
from demur.serving import keeper
from support import run_cli
from support.laboratory import an_answer, laboratory, waiting_for
from support.servers import wait_until
from support.traffic import foreign, shape

NEXT_TO_NONE = 1e-12


@pytest.fixture
def lab(certified, database):
    with laboratory(certified, database, second_reading_share=NEXT_TO_NONE) as server:
        server.disc = lambda **options: an_answer(certified, server.head, "disc", **options).decision_id
        yield server


def counts(lab):
    """(right or wrong, wrong, unresolved)"""
    [promise] = lab.head.watch("shapes").audit.promises
    return promise.judged, promise.errors, promise.unresolved


def test_a_disagreement_goes_blind_to_a_second_reader_and_a_tie_to_a_third(lab):
    decision = lab.disc(case="slide")
    as_it_first_waited = lab.second.decision(decision), lab.second.reviews(), lab.second.case("slide", images=True)
    record = lab.first.give_verdict(decision, "square", comment="Smudged")
    assert (record.prediction.label, record.verdict.label, record.waiting) == ("disc", "square", True)
    assert (
        lab.second.decision(decision),
        lab.second.reviews(),
        lab.second.case("slide", images=True),
    ) == as_it_first_waited
    assert (waiting_for(lab.first), lab.first.claim().reviews, lab.first.case("slide").counts) == (
        [],
        [],
        {"square": 1},
    )
    assert (counts(lab), lab.head.watch("shapes").backlog.further_readings) == ((0, 0, 1), 1)

    reply = lab.http.put(
        f"/decisions/{decision}/verdict?replace=false",
        json={"label": "disc"},
        headers={"Authorization": "Bearer second-key"},
    )
    assert (reply.json()["verdict"]["reviewer"], counts(lab)) == ("first", (0, 0, 1))
    assert (waiting_for(lab.second), waiting_for(lab.third)) == ([], [decision])

    record = lab.third.give_verdict(decision, "disc")
    assert (record.verdict.label, record.waiting, counts(lab)) == ("disc", False, (1, 0, 0))
    assert [(each.reviewer, each.comment) for each in record.verdicts] == [
        ("first", "Smudged"),
        ("second", None),
        ("third", None),
    ]
    assert (lab.head.case("slide").counts, lab.head.disagreements("shapes").disagreements) == ({"disc": 1}, [])


def test_two_who_agree_settle_it_and_no_later_change_of_mind_helps_the_model(lab):
    decision = lab.disc()
    for reader in (lab.first, lab.first, lab.second, lab.second):  # each with a retry
        record = reader.give_verdict(decision, "square")
    assert (len(record.verdicts), record.waiting, counts(lab)) == (2, False, (1, 1, 0))
    for reader in (lab.first, lab.second, lab.head):
        record = reader.give_verdict(decision, "disc")
    assert (record.verdict.label, counts(lab)) == ("disc", (1, 1, 0))
    assert [each.counted for each in lab.head.disagreements("shapes").disagreements] == [True]


def test_an_undo_takes_back_only_ones_own_and_spares_no_second_reading(lab):
    decision = lab.disc()
    lab.first.give_verdict(decision, "square")
    with pytest.raises(RequestRefusedError, match="no reading of yours"):
        lab.head.withdraw_verdict(decision)
    assert (lab.first.withdraw_verdict(decision).verdict, waiting_for(lab.first)) == (None, [decision])
    assert lab.second.decision(decision).verdicts == []
    lab.first.give_verdict(decision, "disc")
    assert (waiting_for(lab.second), counts(lab)) == ([decision], (0, 0, 1))
    lab.second.give_verdict(decision, "square")
    record = lab.first.withdraw_verdict(decision)
    assert (record.verdict.reviewer, record.waiting, counts(lab)) == ("second", False, (1, 1, 0))


def test_the_heads_correction_stands_whoever_voted_and_whatever_they_say_next(lab):
    decision = lab.disc()
    for reader in (lab.first, lab.head):
        reader.give_verdict(decision, "square")
    assert lab.head.give_verdict(decision, None).verdict.reviewer == "head"
    assert lab.first.give_verdict(decision, "square", comment="As I said").verdict.label is None
    assert lab.head.withdraw_verdict(decision).verdict.reviewer == "first"


def test_a_copy_in_another_case_is_not_blind_to_one_who_has_read_it(lab, certified):
    image = next(image for image, _ in iter(lambda: shape("disc"), None) if not certified.predict(image).abstain)
    earlier, later = (lab.head.predict(image, case=case).decision_id for case in "ab")
    lab.first.give_verdict(later, "square")
    lab.first.give_verdict(earlier, "disc")
    assert counts(lab) == (0, 0, 1)
    lab.second.give_verdict(later, "square")
    assert counts(lab) == (1, 1, 0)


def test_only_audited_images_go_on_and_of_the_agreements_only_a_share(certified, tmp_path):
    with laboratory(certified, tmp_path / "none.db", audit_rate=0) as lab:
        assert not lab.first.give_verdict(lab.head.predict(foreign()).decision_id, None).waiting
    with laboratory(certified, tmp_path / "all.db", second_reading_share=0.5) as lab:
        for _ in range(100):
            lab.first.give_verdict(an_answer(certified, lab.head, "disc").decision_id, "disc")
        missed, *others = waiting_for(lab.second)
        assert len(others) == pytest.approx(50, abs=28)  # the server's draw has no seed
        for decision in others:
            lab.second.give_verdict(decision, "disc")
        for reader in (lab.second, lab.third):
            reader.give_verdict(missed, "square")

        report = lab.head.readers("shapes")
        assert (report.rechecked, report.missed, counts(lab)) == (len(others) + 1, 1, (100, 1, 0))
        assert [(pair.readers, pair.agreed) for pair in report.pairs] == [(["first", "second"], len(others))]
        for forbidden in (lab.first.readers, lab.first.disagreements):
            with pytest.raises(AuthenticationError, match="DEMUR_OPERATOR_KEYS"):
                forbidden("shapes")
        assert "first" not in lab.http.get("/models/shapes/watch").text + lab.http.get("/metrics").text


def test_with_no_second_reader_in_time_the_first_reading_stands(certified, database, monkeypatch):
    monkeypatch.setattr(keeper, "AUDIT_SECONDS", 0)
    with laboratory(certified, database, second_reading_seconds=3) as lab:
        decision = an_answer(certified, lab.head, "disc").decision_id
        taken_back = an_answer(certified, lab.head, "disc").decision_id
        assert all(lab.first.give_verdict(each, "square").waiting for each in (decision, taken_back))
        lab.first.withdraw_verdict(taken_back)
        wait_until(lambda: counts(lab) == (2, 2, 0))
        assert waiting_for(lab.second) == [taken_back]


def test_so_it_does_once_its_image_is_erased(lab):
    lab.first.give_verdict(lab.disc(case="slide"), "square")
    assert counts(lab) == (0, 0, 1)
    lab.head.erase_case("slide")
    assert counts(lab) == (1, 1, 0)


def test_with_one_reviewer_one_reading_settles_it(certified, tmp_path):
    with laboratory(certified, tmp_path / "reviews.db", reviewer_keys="first:first-key,first:spare") as lab:
        decision = an_answer(certified, lab.head, "disc").decision_id
        assert not lab.first.give_verdict(decision, "square").waiting
        lab.first.withdraw_verdict(decision)
        assert counts(lab) == (1, 1, 0)
        lab.first.give_verdict(decision, "disc")
        assert (counts(lab), lab.head.readers("shapes").several_readers) == ((1, 1, 0), False)


def test_the_head_settles_a_disagreement_without_seeing_any_opinion_first(lab):
    tied, settled = lab.disc(), lab.disc()
    for decision, labels in ((tied, ["square", "disc"]), (settled, ["square", "square"])):
        for reader, label in zip((lab.first, lab.second), labels, strict=True):
            reader.give_verdict(decision, label)
    newest = lab.head.disagreements("shapes", limit=1)
    oldest = lab.head.disagreements("shapes", limit=1, after=newest.next)
    [shown], [hidden] = newest.disagreements, oldest.disagreements
    assert (shown.decision_id, shown.label, shown.verdict.label, shown.can_settle) == (settled, "disc", "square", False)
    assert (hidden.decision_id, hidden.label, hidden.readings, hidden.can_settle, oldest.next) == (
        tied,
        None,
        [],
        True,
        None,
    )
    lab.head.give_verdict(tied, "disc")
    assert counts(lab) == (2, 1, 0)


def test_an_unsettled_or_swayed_verdict_does_not_certify(lab, database, tmp_path):
    unsettled, swayed, outvoted, *others = [lab.disc() for _ in range(24)]
    for decision in others:
        lab.first.give_verdict(decision, "disc")
    lab.first.give_verdict(unsettled, "square")
    for reader, label in [(lab.first, "square"), (lab.second, "square"), (lab.head, "disc")]:
        reader.give_verdict(swayed, label)
    for reader, label in [(lab.first, "square"), (lab.second, "disc"), (lab.third, "disc")]:
        reader.give_verdict(outvoted, label)

    run_cli("verdicts", database, "--model", "shapes", "--out", tmp_path / "export")
    with (tmp_path / "export/labels.csv").open(encoding="utf-8-sig") as file:
        assert [row["random_sample"].lower() for row in csv.DictReader(file)] == ["false"] * 2 + ["true"] * 22
    assert {file.stem for file in (tmp_path / "export/unlabelled").iterdir()} == {unsettled, swayed}
