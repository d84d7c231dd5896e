"""Review databases, filled without running a model."""

import hashlib
import json
import random
import shutil
import time
import uuid
from contextlib import closing
from functools import cache, partial

import psycopg
from sqlalchemy import MetaData

from demur import Predictor
from demur.decision import Decision, Draw, Upload
from demur.review import audits, decisions, models, samples
from demur.review.audits import POOLED
from demur.review.closings import CaseTerms
from demur.review.opening import connect, migrate
from demur.review.totals import Totals
from demur.watch.audit import Audit, Terms
from release import SECOND

LABELS = ("disc", "square")
FOR_EVER = 1e6  # days, since the released images only get older


@cache
def plain():
    return Predictor(SECOND / "models/plain")


@cache
def _prediction():
    return plain().predict(SECOND / "images/disc.png")


def store(connection, content, *, case=None, source="default", label="disc", abstain=False, audited=False, weight=1):
    """Returns the decision's id."""
    decision = Decision(
        id=uuid.uuid4().hex,
        prediction=_prediction().model_copy(update={"label": label, "abstain": abstain}),
        upload=Upload(content, case=case, source=source),
        image_sha256=hashlib.sha256(content).hexdigest(),
        opinion=label,
        confident=not abstain,
        covered_by_certificate=True,
        draw=Draw(1, {POOLED: weight}) if audited else None,
    )
    decisions.store(connection, decision, models.note(connection, "plain", plain().manifest), CaseTerms())
    return decision.id


def load_the_release(location):
    """Returns what the release's server said about it."""
    kind = "postgresql" if "://" in str(location) else "sqlite"
    if kind == "sqlite":
        shutil.copy(SECOND / "databases/sqlite.db", location)
    else:
        with psycopg.connect(location, client_encoding="UTF8") as connection:
            connection.execute((SECOND / "databases/postgresql.sql").read_text())
    return json.loads((SECOND / f"databases/{kind}.json").read_text())


def write_format_1(location, size, seed=0):
    """With retries, images sent under several cases, erased cases, verdicts of all kinds, and one resumption.

    Returns the decisions, and the number of the last before the resumption.
    """
    chance, manifest, now = random.Random(seed), plain().manifest, time.time()
    model, rows = {"model": "plain", "version": manifest.version}, []
    for number in range(1, size + 1):
        case, image = chance.randrange(size // 4), chance.randrange(size)
        label = LABELS[image % 2]
        is_erased, is_reviewed = case % 10 == 0, chance.random() < 0.8
        verdict = chance.choices([label, None, LABELS[1 - image % 2]], [90, 7, 3])[0] if is_reviewed else None
        content = f"{case if is_erased else ''} {image}".encode()
        rows.append(
            model
            | {"number": number, "id": uuid.uuid4().hex, "time": now, "source": f"device {case % 3}", "frame": 0}
            | {
                "case_id": None if case % 10 < 2 else f"case {case}",
                "erased_case": f"{case:064}" if is_erased else None,
            }
            | {
                "image": hashlib.sha256(content).hexdigest(),
                "label": label,
                "prediction": _prediction().model_dump_json(),
            }
            | {"abstained": image % 9 == 0, "confident": image % 9 != 0, "certified": chance.random() < 0.95}
            | {"audited": chance.random() < 0.7, "reviewed": is_reviewed, "verdict": verdict}
        )
    waiting = [row for row in rows if row["audited"] and not row["reviewed"] and not row["erased_case"]]
    reviewed, resumed = [row for row in rows if row["reviewed"]], size // 5
    texts = {"labels": json.dumps(manifest.labels), "preprocessing": manifest.preprocessing.model_dump_json()}
    filling = {
        "models": [{"name": "plain", "version": manifest.version} | texts],
        "decisions": rows,
        "images": [{"decision": row["number"], "time": now, "size": 5, "content": b"image"} for row in waiting],
        "queue": [{"decision": row["number"], "model": "plain", "held_until": 0} for row in waiting],
        "verdicts": [
            {"decision": row["number"], "time": now, "reviewer": "first", "label": row["verdict"], "withdrawn": False}
            for row in chance.sample(reviewed, len(reviewed))
        ],
        "events": [model | {"time": now, "kind": "resumed", "reason": "", "last_decision": resumed}],
    }
    with closing(connect(location, for_writing=True)) as database, database.writing(unhurried=True) as connection:
        migrate(connection, "1")
        old = MetaData()
        old.reflect(connection)
        for name, entries in filling.items():
            connection.execute(old.tables[name].insert(), entries)
    return rows, resumed


def audit_of(database, *, by_case, scope=POOLED):
    """Through the stored totals."""
    model = plain().info
    terms = Terms.of(model.guarantee.model_copy(update={"per_group": by_case}), model.labels)
    with database.writing() as connection:
        totals = Totals(
            connection, audits.current(connection, model)[scope], terms, partial(samples.images, task=plain().task)
        )
        return Audit(terms, totals.whole()).report(1, [Audit(terms, tally) for tally in totals.course()])
