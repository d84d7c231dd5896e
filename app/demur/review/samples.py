"""Read a stretch of an audit's sample, with what its readers have said."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from demur.review import panels
from demur.review.audits import AuditState
from demur.review.tables import AnyRow, closings, decisions, draws, readings
from demur.tasks import Task
from demur.watch.audit import POSITIVE
from demur.watch.call_truth import truth_of_a_case
from demur.watch.readers import Panel
from demur.watch.tally import Drawn


def images(connection: Connection, audit: AuditState, first: int, end: int, task: Task) -> list[Drawn]:
    """Of the copies of an image, the first that has a label counts, unless an earlier one is still in dispute."""
    sample: dict[tuple[int, int], Drawn] = {}  # by the image's place and the question
    final: set[tuple[int, int]] = set()
    for row, panel in _draws(connection, audit, first, end):
        questions = Drawn.each_question(panel, task, row.case, row.label, confident=row.confident, weight=row.weight)
        for question, drawn in enumerate(questions):
            place = row.image_place, question
            if place not in sample or (place not in final and drawn.reviewed):
                sample[place] = drawn
            if drawn.verdict is not None or (drawn.unsettled and panel.blind):
                final.add(place)
    return list(sample.values())


def calls(label: str, connection: Connection, audit: AuditState, first: int, end: int) -> list[Drawn]:
    """Each case in the place of an image. `label` makes one positive."""
    by_case: dict[int, list[tuple[AnyRow, Panel]]] = defaultdict(list)
    for row, panel in _draws(connection, audit, first, end):
        by_case[row.case].append((row, panel))

    sample = []
    for case, its_draws in by_case.items():
        as_drawn = select(closings.c.call).filter_by(case=case, model=its_draws[0][0].model)
        call = connection.execute(as_drawn.where(closings.c.chance.is_not(None)).order_by(closings.c.number)).scalar()
        truth = truth_of_a_case([(row.label, panel) for row, panel in its_draws], label, was_called=call == POSITIVE)
        sample.append(Drawn(case, str(call), confident=True, reviewed=truth is not None, verdict=truth))
    return sample


def _draws(connection: Connection, audit: AuditState, first: int, end: int) -> list[tuple[AnyRow, Panel]]:
    in_the_stretch = (draws.c.audit == audit.number) & draws.c.case_place.between(first, end - 1)
    opinion = [decisions.c[name] for name in ("image", "question", "model", "label", "confident")]
    query = select(draws.c.image_place, draws.c.case, func.coalesce(draws.c.weight, 1).label("weight"), *opinion)
    rows = connection.execute(
        query.join(decisions).where(in_the_stretch).order_by(draws.c.case_place, draws.c.decision)
    )
    found = panels.where(connection, readings.c.image.in_(select(draws.c.image).where(in_the_stretch)))
    return [(row, found[row.image, row.question]) for row in rows]
