"""Write an evaluation as report.html, metrics.json, predictions.csv, left-out.csv and the tables of its other parts."""

from collections.abc import Iterator
from io import StringIO
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from demur.reports.by_case import CaseResult
from demur.reports.evaluation import Evaluation, Row
from demur.reports.figures import Figures, Subgroup
from demur.reports.page import render_page
from demur.reports.summary import USED_FOR
from demur.spreadsheet import ENCODING, write_csv
from demur.storage import atomic_write

DIFFERENCE_COLUMNS = ["file", "true_label", "label", "abstain", "other_label", "other_abstain"]


def write_report(evaluation: Evaluation, folder: Path, *, galleries: bool = True, data_name: str | None = None) -> None:
    rows, left_out = list(_rows(evaluation)), _left_out(evaluation)
    differences = _differences(evaluation, rows)
    page = render_page(evaluation, rows, left_out, differences, galleries=galleries, data_name=data_name)
    contents = {
        "report.html": page.encode(),
        "metrics.json": TypeAdapter(Figures).dump_json(evaluation.figures, indent=2),
        "predictions.csv": _table(list(rows[0]), rows),
        "left-out.csv": _table(["file", "why"], left_out),
    }
    if evaluation.by_case:
        cases = [_case_row(case, rows) for case in evaluation.by_case.results]
        contents["cases.csv"] = _table(list(cases[0]), cases)
    if evaluation.subgroups:
        subgroups = [_subgroup_row(each) for each in evaluation.subgroups]
        contents["subgroups.csv"] = _table(list(subgroups[0]), subgroups)
    if evaluation.comparison:
        contents["differences.csv"] = _table(DIFFERENCE_COLUMNS, differences)
    for name, content in contents.items():
        with atomic_write(folder / name) as file:
            file.write(content)


def _table(columns: list[str], rows: list[Row]) -> bytes:
    text = StringIO()
    write_csv(text, columns, rows)
    return text.getvalue().encode(ENCODING)


def _case_row(case: CaseResult, rows: list[Row]) -> Row:
    return {
        "case": case.name,
        "images": len(case.rows),
        "positive_images": len(case.positive_rows),
        "true_call": "positive" if case.positive_rows else "negative",
        "call": case.call,
        "looks": case.looks,
        "reasons": " ".join(case.doubts),
        "missed_images": "; ".join(rows[row]["file"] for row in case.positive_rows) if case.is_missed else "",
    }


def _subgroup_row(subgroup: Subgroup) -> Row:
    answered, error = subgroup.coverage, subgroup.error
    return {
        "column": subgroup.column,
        "subgroup": subgroup.name,
        "images": answered.total,
        "independent_units": subgroup.units,
        "answered": answered.count,
        "wrong": error.count,
        **{"share_answered": answered.value, "share_answered_low": answered.low, "share_answered_high": answered.high},
        **{"error": error.value, "error_low": error.low, "error_high": error.high},
        "outcome": subgroup.outcome,
    }


def _differences(evaluation: Evaluation, rows: list[Row]) -> list[Row]:
    """The rows on which the other model says something else."""
    comparison = evaluation.comparison
    if comparison is None:
        return []
    return [
        rows[row]
        | {
            "row": row,
            "other_label": comparison.other.in_words(place),
            "other_abstain": not comparison.other.answered[place].all(),
            "other_correct": not comparison.other.wrong[place].any(),
        }
        for place, row in zip(comparison.differing, comparison.rows[comparison.differing], strict=True)
    ]


def _left_out(evaluation: Evaluation) -> list[Row]:
    images = evaluation.images
    return [{"file": entry.name, "why": str(cause)} for entry, cause in images.unreadable] + [
        {"file": images.entries[index].name, "why": f"It belongs with the images that {USED_FOR[part]}."}
        for part, indices in evaluation.left_out.items()
        for index in indices
    ]


def _rows(evaluation: Evaluation) -> Iterator[Row]:
    found = evaluation.assessment
    answered = found.answered
    for row, index in enumerate(evaluation.indices):
        measures, own = (
            {"distance": found.distance[row], "sharpness": found.sharpness[row]},
            evaluation.own_columns(row),
        )
        yield {
            "file": evaluation.images.entries[index].name,
            **evaluation.answer_in_words(row),
            "correct": not evaluation.wrong[row].any(),
            "abstain": not answered[row],
            "reasons": " ".join(found.reasons(row)),
            **own.before_the_scores,
            **{name: float(scores[row]) for name, scores in found.scores.items()},
            **{name: None if np.isnan(value) else float(value) for name, value in measures.items()},
            **own.last,
        }
