"""Send an audited image on to another reader, who sees it blind and like any other."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, select

from demur.review import audits, calls, direct, draws, files, panels
from demur.review.closings import Detail
from demur.review.decisions import readers_of
from demur.review.models import task_of
from demur.review.queue import HAS_A_VERDICT
from demur.review.tables import AnyRow, images, queue
from demur.watch.readers import Panel

# The terms of an image's case, if that was called negative and the call is being audited.
AUDITED_NEGATIVES = f"""
    SELECT closings.detail FROM draws
    JOIN audits ON audits.number = draws.audit AND audits.scope = '{audits.CALLS}'
    JOIN closings ON closings."case" = draws."case" AND closings.model = audits.model
    WHERE draws.image = :image AND closings.chance IS NOT NULL AND closings.call = 'negative'"""


@dataclass(frozen=True)
class SecondReading:
    """The rules, where there are several readers."""

    readers: frozenset[str]
    share: float  # of the images on which the first reader agrees with the model
    seconds: float  # after which, with no second reader, the first reading stands


def ask_if_needed(connection: Connection, decision: AnyRow, rules: SecondReading | None) -> None:
    """Call it when the image has a verdict and does not wait."""
    opinions = {opinion for _, opinion in draws.opinions(connection, decision.image, decision.question)}
    if rules is None or not opinions or not files.is_stored(connection, decision.image):
        return
    panel = panels.of(connection, decision.image, decision.question)
    is_disputed = panel.disputes(opinions, task_of(decision))
    chance = 1 if is_disputed else _chance(connection, decision.image, panel, rules)
    is_tied = len(panel.blind) > 1 and is_disputed  # then no reading can stand, however long it waits
    due = None if is_tied else (panel.blind or panel.entries)[-1].time + rules.seconds
    if chance and rules.readers - readers_of(connection, decision) and (due is None or due > time.time()):
        about = {"decision": decision.number, "image": decision.image, "question": decision.question}
        connection.execute(
            queue.insert(), about | {"model": decision.model, "chance": chance, "due": due, "held_until": 0}
        )


def is_any_overdue(connection: Connection) -> bool:
    return bool(connection.scalar(select(select(queue).where(queue.c.due < time.time()).exists())))


def stop_waiting_for_overdue(connection: Connection) -> None:
    is_overdue = queue.c.due < time.time()
    overdue = connection.execute(select(images.c.number, images.c.case).join(queue).where(is_overdue)).all()
    connection.execute(queue.delete().where(is_overdue, HAS_A_VERDICT))
    connection.execute(queue.update().where(is_overdue).values(chance=None, due=None))  # its verdict was taken back
    for image, _ in overdue:
        files.note_need(connection, image)
        draws.note_change_of(connection, image)
    for case in {case for _, case in overdue} - {None}:
        calls.settle(connection, case)


def _chance(connection: Connection, image: int, panel: Panel, rules: SecondReading) -> float | None:
    """With which it goes on although nothing is in dispute, if it does."""
    if len(panel.blind) == 1:
        return rules.share if draws.lot(draws.key(connection), "second reading", image) < rules.share else None
    is_a_find = len(panel.blind) == 2 and panel.blind[0].value in _labels_that_overturn_a_call(connection, image)
    return 1 if is_a_find else None


def _labels_that_overturn_a_call(connection: Connection, image: int) -> set[str]:
    rules = (
        Detail.model_validate_json(detail).terms.rule
        for [detail] in direct.every_row(connection, AUDITED_NEGATIVES, image=image)
    )
    return {rule.label for rule in rules if rule}
