"""Write an evaluation as report.html, metrics.json, predictions.csv, left-out.csv and the tables of its other parts."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from io import StringIO
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic import TypeAdapter

from demur import __version__
from demur.reports import plots
from demur.reports.by_case import CaseResult
from demur.reports.evaluation import Evaluation, Row
from demur.reports.figures import Figures, Subgroup
from demur.reports.summary import USED_FOR, percent, points, summarise
from demur.spreadsheet import ENCODING, write_csv
from demur.storage import atomic_write
from demur.wording import counted

GALLERY_SIZE = 16
MAX_MISTAKES_SHOWN = 48
MAX_ROWS = 20
DIFFERENCE_COLUMNS = ["file", "true_label", "label", "abstain", "other_label", "other_abstain"]
STYLE = Path(__file__).parents[1] / "base.css"


def write_report(evaluation: Evaluation, folder: Path, *, galleries: bool = True, data_name: str | None = None) -> None:
    rows, left_out = list(_rows(evaluation)), _left_out(evaluation)
    contents = {
        "report.html": _page(evaluation, rows, left_out, galleries, data_name).encode(),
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
        contents["differences.csv"] = _table(DIFFERENCE_COLUMNS, _differences(evaluation, rows))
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


def _page(evaluation: Evaluation, rows: list[Row], left_out: list[Row], galleries: bool, data_name: str | None) -> str:
    def gallery(chosen: Iterable[int]) -> list[Row]:
        return [rows[row] | {"picture": evaluation.thumbnail(row), "remark": evaluation.remark(row)} for row in chosen]

    by_certainty = np.argsort(evaluation.assessment.scores[evaluation.model.score], kind="stable")
    mistakes = by_certainty[evaluation.has_a_mistake[by_certainty]]
    chosen = {
        "mistakes": mistakes[:MAX_MISTAKES_SHOWN],
        "most": by_certainty[:GALLERY_SIZE],
        "least": by_certainty[::-1][:GALLERY_SIZE],
    }
    classes = [(label, row) for label, row in evaluation.figures.classes.items() if row.coverage.total]
    cases = evaluation.by_case.results if evaluation.by_case else []
    missed_cases = [case for case in cases if case.is_missed]
    templates = Environment(loader=PackageLoader("demur.reports", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {
        "percent": percent,
        "points": points,
        "counted": counted,
        "breakable": _breakable,
        "inline": lambda png: f"data:image/png;base64,{b64encode(png).decode()}",
    }
    return templates.get_template("report.html.jinja").render(
        figures=evaluation.figures,
        model=evaluation.model,
        summary=summarise(evaluation),
        score_names=plots.score_names(evaluation),
        images_with_mistakes=len(mistakes),
        risk_coverage=plots.risk_coverage_plot(evaluation),
        reliability=plots.reliability_plot(evaluation) if evaluation.figures.reliability else None,
        variance=plots.variance_plot(evaluation),
        galleries={title: gallery(members) for title, members in chosen.items()} if galleries else {},
        classes=sorted(classes, key=lambda pair: -(pair[1].missed.value or 0)),
        left_out=left_out,
        looks=sorted(Counter(case.looks for case in cases).items()),
        missed_cases=missed_cases,
        rows=rows,
        differences=_differences(evaluation, rows),
        thumbnail=evaluation.thumbnail,
        parent=evaluation.parent,
        demur_version=__version__,
        gallery_of=lambda chosen: gallery(chosen[:GALLERY_SIZE]),
        most_rows=MAX_ROWS,
        data_name=data_name,
        today=date.today(),
        style=STYLE.read_text("utf-8"),
    )


def _breakable(text: str) -> Markup:
    """A label or a file name, which may wrap between its words."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])", text))
