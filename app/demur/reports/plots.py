"""The report's plots. Lines differ in pattern as well as colour, and none holds a user's text."""

from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demur.certify.ranking import risk_coverage
from demur.reports.evaluation import SINGLE_PASS, Evaluation

BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#444444"
CURVES = {
    "variance": ("variance", BLUE, "-"),
    "entropy": ("entropy", GREEN, "--"),
    "mutual_information": ("mutual information", PURPLE, "-."),
    "least_confidence": ("least confidence", ORANGE, (0, (5, 1))),
    SINGLE_PASS: ("plain pass, no dropout", GREY, ":"),
}
OF_OUTLINES = {
    "variance": "disagreement between samples",
    "least_confidence": "one less the expected Dice",
    SINGLE_PASS: "the same from a plain pass",
}
SMALLEST_VARIANCE = 1e-12


def score_names(evaluation: Evaluation) -> dict[str, str]:
    usual = {name: label for name, (label, *_) in CURVES.items() if name in evaluation.rankings}
    return usual | OF_OUTLINES if evaluation.figures.outlines else usual


def risk_coverage_plot(evaluation: Evaluation) -> bytes:
    axes = _axes("Share answered", "Wrong, of those answered")
    highest = 0.0
    for name, label in score_names(evaluation).items():
        _, colour, pattern = CURVES[name]
        coverage, risk = risk_coverage(*evaluation.rankings[name])
        axes.plot(coverage, risk, label=label, color=colour, linestyle=pattern)
        highest = max(highest, risk[coverage >= 0.1].max())  # the first few answers swing wildly
    served, guarantee = evaluation.figures.overall, evaluation.model.guarantee
    if guarantee:
        axes.axhline(guarantee.max_error, color="black", linewidth=0.8, label="promised limit")
    if served.error.value is not None and served.coverage.value is not None:
        axes.plot(served.coverage.value, served.error.value, "k*", markersize=13, clip_on=False, label="as served")
        axes.vlines(served.coverage.value, served.error.low, served.error.high, "black", clip_on=False)
        highest = max(highest, served.error.high)
    axes.set(xlim=(0, 1), ylim=(0, 1.15 * max(highest, guarantee.max_error if guarantee else 0, 1e-3)))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def reliability_plot(evaluation: Evaluation) -> bytes:
    how_often = "How often it was present" if evaluation.figures.findings else "How often it was right"
    axes = _axes("Probability that the model stated", how_often)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="perfect calibration")
    stated, seen, low, high = np.array(
        [[b.probability, b.accuracy.value, b.accuracy.low, b.accuracy.high] for b in evaluation.figures.reliability]
    ).T
    reach = np.abs([seen - low, high - seen])  # a bound that is drawn by simulation can round past its estimate
    axes.errorbar(stated, seen, reach, fmt="o", color=BLUE, capsize=2, label="seen, with 95% range")
    return _png(axes)


def variance_plot(evaluation: Evaluation) -> bytes:
    is_of_findings = bool(evaluation.figures.findings)
    axes = _axes(score_names(evaluation)["variance"].capitalize(), "Findings" if is_of_findings else "Images")
    variance, wrong = evaluation.rankings["variance"]
    variance = variance.clip(SMALLEST_VARIANCE)
    edges = np.geomspace(min(variance.min(), 1e-4), max(variance.max(), 0.25), 36).tolist()
    axes.hist(variance[~wrong], edges, color=BLUE, alpha=0.6, label="right")
    axes.hist(variance[wrong], edges, facecolor="white", edgecolor=ORANGE, hatch="////", label="wrong")
    if evaluation.model.score == "variance" and not is_of_findings:
        axes.axvline(evaluation.model.threshold, color="black", linewidth=0.8, label="threshold")
    axes.set(xscale="log", yscale="log", ylim=(0.7, None))
    return _png(axes)


def _axes(horizontal: str, vertical: str) -> Axes:
    axes = Figure(figsize=(6.4, 3.8), layout="constrained").add_subplot(xlabel=horizontal, ylabel=vertical)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: Axes) -> bytes:
    axes.legend(fontsize=9, frameon=True, edgecolor="none")
    figure, file = axes.get_figure(root=True), BytesIO()
    assert figure is not None
    figure.savefig(file, format="png", dpi=140)
    return file.getvalue()
