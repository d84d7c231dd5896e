import random
from contextlib import closing

import pytest
from scipy.stats import kstest
from sqlalchemy import event

from demur.review import draws, totals, verdicts
from demur.review.erasure import erase
from demur.review.opening import open_database
from demur.schema.review import NewVerdict
from support.plain_audit import assert_audit_of, sample_of
from support.records import LABELS, audit_of, store


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(totals, "SHORTEST", 2)
    monkeypatch.setattr(totals, "SIZES", [2**power for power in range(1, 20)])


def test_stored_totals_agree_with_reading_the_whole_sample_whatever_has_changed(database, short_stretches):
    chance, drawn, case_of = random.Random(0), {}, {}

    def send(connection):
        image, case = chance.randrange(400), chance.choice([None, *map(str, range(60))])
        label, abstain = LABELS[image % 2], image % 7 == 0
        weight = 1 / (1 + image % 3)
        decision = store(
            connection, b"%d" % image, case=case, label=label, abstain=abstain, audited=True, weight=weight
        )
        entry = {"image": image, "case": case_of.setdefault(image, case), "label": label, "confident": not abstain}
        drawn.setdefault((image, case), entry | {"id": decision, "weight": weight, "reviewed": False, "verdict": None})

    def judge(connection):
        each = chance.choice(list(drawn.values()))
        said = chance.choice([each["label"]] * 6 + [*LABELS, None])
        if each.get("stands") and chance.random() < 0.3:
            verdicts.withdraw(connection, each["id"], each["id"], "", 1)
            each["stands"] = False
        else:
            verdicts.give(connection, each["id"], NewVerdict(label=said), reader=each["id"])
            each["stands"] = True
        blind = each.setdefault("blind", said)
        counts = blind != each["label"] or (each["stands"] and said == blind)
        each.update(reviewed=counts, verdict=blind if counts else None, disowned=not counts)

    with closing(open_database(database)) as opened:
        for steps in (60, 1, 1, 120, 2, 120, 1):
            with opened.writing() as connection:
                for _ in range(steps):
                    (send if not drawn or chance.random() < 0.5 else judge)(connection)
            for by_case in (False, True):
                assert_audit_of(sample_of(drawn.values()), audit_of(opened, by_case=by_case), by_case=by_case)

        before = [audit_of(opened, by_case=by_case) for by_case in (False, True)]
        with opened.writing() as connection:
            for case in {case for _, case in drawn} - {None, "1", "2", "3"}:
                erase(connection, case)
            connection.exec_driver_sql("DELETE FROM totals")  # or they would hide a change
        assert [audit_of(opened, by_case=by_case) for by_case in (False, True)] == before


def test_after_a_verdict_the_sample_is_not_read_again(tmp_path, short_stretches):
    with closing(open_database(tmp_path / "reviews.db")) as opened:
        with opened.writing() as connection:
            oldest, *_ = (store(connection, b"%d" % number, audited=True) for number in range(600))
        audit_of(opened, by_case=False)
        with opened.writing() as connection:
            verdicts.give(connection, oldest, NewVerdict(label="square"), "first")
        statements = []
        event.listen(opened.engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))
        assert audit_of(opened, by_case=False).promises[0].errors == 1
    assert 0 < sum("image_place" in statement for statement in statements) <= 31  # of 300 stretches


def test_lots_are_uniform_and_tell_nothing_of_those_under_another_key():
    ours, theirs = ([draws.lot(key, f"{number:064x}", 0) for number in range(5000)] for key in (b"ours", b"theirs"))
    assert kstest(ours, "uniform").pvalue > 0.01
    assert kstest([other for lot, other in zip(ours, theirs, strict=True) if lot < 0.1], "uniform").pvalue > 0.01
