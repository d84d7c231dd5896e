"""The evidence: how a model does on labelled images, as figures and as a page."""

from demur.reports.evaluating import evaluate
from demur.reports.evaluation import Evaluation
from demur.reports.writing import write_report

__all__ = ["Evaluation", "evaluate", "write_report"]
