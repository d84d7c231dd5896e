"""The versions that have served, and the question that each puts to a reader."""

import json

import numpy as np
from sqlalchemy import Connection, select

from demur.bundle import Manifest
from demur.review import audits
from demur.review.tables import AnyRow, models, questions
from demur.schema import ModelId
from demur.tasks import Task, task_for
from demur.watch.lineage import Lineage

OF_ITS_TASK = (
    select(questions.c.task).where(questions.c.number == models.c.question).scalar_subquery().label("task"),
    models.c.labels,
)


def note(connection: Connection, name: str, manifest: Manifest) -> int:
    """Returns the number of its question."""
    is_it = (models.c.name == name) & (models.c.version == manifest.version)
    if question := connection.scalar(select(models.c.question).where(is_it)):
        return int(question)
    question = _question(connection, manifest)
    row = {
        "name": name,
        "version": manifest.version,
        "question": question,
        "labels": json.dumps(manifest.labels),
        "preprocessing": manifest.preprocessing.model_dump_json(),
        "replaced": False,
    }
    connection.execute(models.insert(), row)
    audits.start(connection, ModelId(name=name, version=manifest.version))
    return question


def task_of(row: AnyRow) -> Task:
    """From a row with the columns `OF_ITS_TASK`."""
    return task_for(row.task, json.loads(row.labels))


def has_served(connection: Connection, model: ModelId) -> bool:
    return connection.scalar(select(models.c.name).filter_by(name=model.name, version=model.version)) is not None


def lineages(connection: Connection) -> dict[tuple[str, str], Lineage]:
    """Of the certified ones, by name and version."""
    rows = connection.execute(select(models).where(models.c.network.is_not(None)))
    return {(row.name, row.version): Lineage(row.network, np.frombuffer(row.spent, "<i4")) for row in rows}


def note_lineage(connection: Connection, model: ModelId, lineage: Lineage) -> None:
    values = {"network": lineage.network, "spent": lineage.spent.astype("<i4").tobytes()}
    connection.execute(models.update().filter_by(name=model.name, version=model.version).values(values))


def put_in_force(connection: Connection, model: ModelId) -> None:
    """It replaces every other version that has served under its name."""
    is_another = models.c.version != model.version
    update = models.update().where(models.c.name == model.name, models.c.replaced != is_another)
    connection.execute(update.values(replaced=is_another))


def reinstate(connection: Connection, model: ModelId) -> None:
    connection.execute(
        models.update().filter_by(name=model.name, version=model.version, replaced=True).values(replaced=False)
    )


def replaced(connection: Connection) -> set[tuple[str, str]]:
    """As (name, version)."""
    rows = connection.execute(select(models.c.name, models.c.version).where(models.c.replaced))
    return {(row.name, row.version) for row in rows}


def _question(connection: Connection, manifest: Manifest) -> int:
    """To accept one version's outline says nothing of another's."""
    version = manifest.version if manifest.as_task().judges_the_answer else None
    asked = {"task": manifest.task, "labels": json.dumps(sorted(manifest.labels)), "version": version}
    known = connection.scalar(select(questions.c.number).filter_by(**asked))
    return int(known or connection.scalar(questions.insert().returning(questions.c.number), asked))
