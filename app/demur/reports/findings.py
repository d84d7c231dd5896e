"""What an evaluation shows of findings: each by itself, beside what "always absent" would score."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

from demur.arrays import Flags, Indices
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
        stated, present = self.of_each_answer(self.assessment.mean), self.of_each_answer(self.marked.truth == 1)
        return reliability(stated, present, self.of_each_answer(self.units))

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
        kinds = {"wrong on": self.marked.wrong[row] & answered, "sent to a person for": ~answered}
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
        units = self.units[known]

        def rate(flags: Flags, among: Flags) -> Rate:
            return Rate.by_unit(flags[among], units[among])

        return FindingFigures(
            present=Rate.by_unit(has_it, units),
            coverage=Rate.by_unit(answered, units),
            error=rate(wrong, among=answered),
            missed=rate(answered & wrong, among=has_it),
            found=rate(answered & says_it, among=has_it),
            false=rate(wrong, among=answered & says_it),
            auroc=error_auroc(marked.found.mean[known, number], has_it),
            unknown=int((~known).sum()),
            operating_point=rule.operating_point,
            why_uncertified=rule.why_uncertified,
        )
