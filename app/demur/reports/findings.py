"""What an evaluation shows of findings: each by itself, beside what "always absent" would score."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

from demur.arrays import Indices
from demur.certify.ranking import error_auroc
from demur.reports.evaluation import Columns, MarkedEvaluation
from demur.reports.figures import Bin, FindingFigures, Rate, reliability
from demur.triage.assessment import Assessment
from demur.triage.policy import FindingRule
from demur.wording import listed


@dataclass(frozen=True, kw_only=True)
class FindingsEvaluation(MarkedEvaluation):
    @staticmethod
    def count_right_samples(found: Assessment, truth: Indices) -> int:
        """A sample says that a finding is present at even odds, since an operating point is for the mean."""
        return int(((found.draws >= 0.5) == truth[:, None]).sum())

    def reliability_bins(self) -> list[Bin]:
        """Of the probability that a finding is present."""
        return reliability(self.of_each_answer(self.assessment.mean), self.of_each_answer(self.marked.truth == 1))

    def own_figures(self) -> dict[str, Any]:
        return {"findings": {label: self._figures_of(number) for number, label in enumerate(self.model.labels)}}

    def own_columns(self, row: int) -> Columns:
        cells, answered = {}, self.assessment.questions_answered[row]
        for number, label in enumerate(self.model.labels):
            cells[f"true_{label}"] = int(self.marked.truth[row, number]) if self.marked.known[row, number] else None
            cells[f"present_{label}"] = int(self.assessment.said[row, number])
            cells[f"abstain_{label}"] = not answered[number]
        return Columns({}, cells | self.moments_of(row))

    def remark(self, row: int) -> str:
        answered = self.assessment.questions_answered[row]
        kinds = {"wrong on": self.marked.wrong[row] & answered, "abstained on": ~answered}
        parts = [
            f"{words} {listed(list(compress(self.model.labels, flags)))}"
            for words, flags in kinds.items()
            if flags.any()
        ]
        return "; ".join(parts) or "right"

    def _figures_of(self, number: int) -> FindingFigures:
        marked, rules = self.marked, self.predictor.manifest.policy.findings
        rule, known = rules[number] if rules else FindingRule(threshold=0), marked.known[:, number]
        has_it, says_it = marked.truth[known, number] == 1, marked.found.said[known, number] == 1
        answered, wrong = marked.found.questions_answered[known, number], marked.wrong[known, number]
        return FindingFigures(
            present=Rate.of(has_it),
            coverage=Rate.of(answered),
            error=Rate.of(wrong[answered]),
            missed=Rate.of((answered & wrong)[has_it]),
            found=Rate.of((answered & says_it)[has_it]),
            false=Rate.of(wrong[answered & says_it]),
            auroc=error_auroc(marked.found.mean[known, number], has_it),
            unknown=int((~known).sum()),
            operating_point=rule.operating_point,
            why_uncertified=rule.why_uncertified,
        )
