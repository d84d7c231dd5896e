"""Read the readings of images. Late ones bear on no verdict and no audit, and are left out."""

from collections import defaultdict

from sqlalchemy import ColumnElement, Connection, and_, func, select

from demur.review.models import OF_ITS_TASK, task_of
from demur.review.tables import decisions, models, queue, readings, receipts
from demur.watch.readers import Panel, Reading

LATEST_READINGS = 100_000
ITS_PLACE_IN_THE_QUEUE = and_(queue.c.image == readings.c.image, queue.c.question == readings.c.question)
READINGS = (
    select(readings.c.image, readings.c.question, queue.c.chance, *(readings.c[name] for name in Reading._fields))
    .outerjoin(queue, ITS_PLACE_IN_THE_QUEUE)
    .outerjoin(receipts, receipts.c.reading == readings.c.number)
    .where(receipts.c.late.is_not(True))
    .order_by(readings.c.number)
)


def of(connection: Connection, image: int, question: int) -> Panel:
    return where(connection, readings.c.image == image)[image, question]


def where(connection: Connection, condition: ColumnElement[bool]) -> dict[tuple[int, int], Panel]:
    """By image and question. One that no one has read has an empty panel."""
    entries, waiting = defaultdict(list), set()
    for image, question, further_chance, *reading in connection.execute(READINGS.where(condition)):
        entries[image, question].append(Reading(*reading))
        if further_chance is not None:
            waiting.add((image, question))
    return defaultdict(Panel, {key: Panel(found, awaits_a_reader=key in waiting) for key, found in entries.items()})


def last_before_the_latest(connection: Connection) -> int:
    """The readings above this number are the `LATEST_READINGS`."""
    last: int = connection.scalar(select(func.max(readings.c.number))) or 0
    return last - LATEST_READINGS


def read_again(connection: Connection, model: str) -> list[tuple[Panel, str | None]]:
    """Each question of the model's audited images that were lately read again, with its answer if it gave one."""
    further, older = readings.alias(), last_before_the_latest(connection)
    images = select(further.c.image).where(further.c.chance.is_not(None), further.c.number > older)
    drawn = select(decisions, *OF_ITS_TASK).join_from(decisions, models)
    drawn = drawn.where(decisions.c.image.in_(images), decisions.c.model == model, decisions.c.audited)
    found = where(connection, readings.c.image.in_(images))
    questions: list[tuple[Panel, str | None]] = []
    for key, row in {(row.image, row.question): row for row in connection.execute(drawn)}.items():
        task = task_of(row)
        answers = task.split(row.label if row.confident else None)
        questions += zip(found[key].by_question(task), answers, strict=True)
    return questions
