"""report.html: which of its parts the evidence and the paper allow, and what goes into them."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from demur import __version__
from demur.arrays import Indices
from demur.reports import plots
from demur.reports.evaluation import Evaluation, Row
from demur.reports.figures import Figures
from demur.reports.summary import percent, points, summarise
from demur.wording import counted

GALLERY_SIZE = 16
MAX_MISTAKES_SHOWN = 48
MAX_ROWS = 20
# A curve or an AUROC comes with no range, so on fewer it would pass chance off as a result.
LEAST_IMAGES_TO_CHART, LEAST_UNITS_TO_CHART = 100, 30
# In characters: what A4 has left for a matrix's counts, and for a label that stands on end.
MAX_MATRIX_WIDTH, MAX_MATRIX_LABEL = 64, 30
STYLE = Path(__file__).parents[1] / "base.css"


def render_page(
    evaluation: Evaluation,
    rows: list[Row],
    left_out: list[Row],
    differences: list[Row],
    *,
    galleries: bool,
    data_name: str | None,
) -> str:
    def gallery(chosen: Iterable[int]) -> list[Row]:
        return [rows[row] | {"picture": evaluation.thumbnail(row), "remark": evaluation.remark(row)} for row in chosen]

    figures = evaluation.figures
    classes = [(label, row) for label, row in figures.classes.items() if row.coverage.total]
    cases = evaluation.by_case.results if evaluation.by_case else []
    pictured = _rows_to_picture(evaluation) if galleries else {}
    template = _templates().get_template("report.html.jinja")
    return template.render(
        figures=figures,
        model=evaluation.model,
        summary=summarise(evaluation),
        score_names=plots.score_names(evaluation),
        images_with_mistakes=int(evaluation.has_a_mistake.sum()),
        charts=_charts(evaluation),
        galleries={title: gallery(members) for title, members in pictured.items()},
        classes=sorted(classes, key=lambda pair: -(pair[1].missed.value or 0)),
        matrix_fits=_matrix_fits(figures),
        left_out=left_out,
        looks=sorted(Counter(case.looks for case in cases).items()),
        missed_cases=[case for case in cases if case.is_missed],
        rows=rows,
        differences=differences,
        thumbnail=evaluation.thumbnail,
        parent=evaluation.parent,
        demur_version=__version__,
        gallery_of=lambda chosen: gallery(chosen[:GALLERY_SIZE]),
        most_rows=MAX_ROWS,
        data_name=data_name,
        today=date.today(),
        style=STYLE.read_text("utf-8"),
    )


def _rows_to_picture(evaluation: Evaluation) -> dict[str, Indices]:
    by_certainty = np.argsort(evaluation.assessment.scores[evaluation.model.score], kind="stable")
    mistakes = by_certainty[evaluation.has_a_mistake[by_certainty]][:MAX_MISTAKES_SHOWN]
    if len(by_certainty) <= 2 * GALLERY_SIZE:  # or one image could be among both the most and the least certain
        return {"mistakes": mistakes, "all": by_certainty}
    return {"mistakes": mistakes, "most": by_certainty[:GALLERY_SIZE], "least": by_certainty[::-1][:GALLERY_SIZE]}


def _charts(evaluation: Evaluation) -> dict[str, bytes]:
    figures = evaluation.figures
    if figures.cases < LEAST_IMAGES_TO_CHART or figures.independent_cases < LEAST_UNITS_TO_CHART:
        return {}
    charts = {"variance": plots.variance_plot(evaluation)}
    if evaluation.wrong.any():
        charts["risk_coverage"] = plots.risk_coverage_plot(evaluation)
    if figures.reliability:
        charts["reliability"] = plots.reliability_plot(evaluation)
    return charts


def _matrix_fits(figures: Figures) -> bool:
    """On paper. Where it does not, and on a phone, the mix-ups are listed."""
    if not figures.confusion or max(map(len, figures.model.labels)) > MAX_MATRIX_LABEL:
        return False
    digits = np.char.str_len(np.max(figures.confusion, axis=0).astype(str))
    return bool((digits.clip(min=3) + 1).sum() <= MAX_MATRIX_WIDTH)  # a count in brackets takes three


def _templates() -> Environment:
    templates = Environment(loader=PackageLoader("demur.reports", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {
        "percent": percent,
        "points": points,
        "counted": counted,
        "breakable": _breakable,
        "inline": lambda png: f"data:image/png;base64,{b64encode(png).decode()}",
    }
    return templates


def _breakable(text: str) -> Markup:
    """A label or a file name, which may wrap between its words."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])", text))
