"""What the call on cases does on labelled ones, where their labels stand in for a reader who is right."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Indices
from demur.calibration.cases import cases_among, labelled_cases
from demur.calibration.measuring import signs_for
from demur.casework import SeenImage, doubts_about, seen_images
from demur.certify.cases import count_cases
from demur.datasets import ImageSet
from demur.predictor import Predictor
from demur.reports.figures import ByCase, Rate
from demur.schema import CertifiedCases, Guarantee
from demur.schema.cases import Call, CaseReason
from demur.triage.assessment import Assessment
from demur.triage.cases import CaseRule, Look, progress


@dataclass(frozen=True)
class CaseResult:
    name: str
    rows: list[int]  # its images in the evaluation, the most suspicious first
    positive_rows: list[int]  # those of them that have the label
    call: Call | None
    looks: int
    doubts: list[CaseReason]

    @property
    def is_missed(self) -> bool:
        return bool(self.positive_rows) and self.call == "negative"


@dataclass(frozen=True)
class CaseEvaluation:
    results: list[CaseResult]
    counts: CertifiedCases  # as a certificate would count them

    @property
    def figures(self) -> ByCase:
        positive = [case for case in self.results if case.positive_rows]
        negative = [case for case in self.results if not case.positive_rows]
        return ByCase(
            cases=len(self.results),
            sensitivity=Rate.of(np.array([case.call == "positive" for case in positive], bool)),
            specificity=Rate.of(np.array([case.call == "negative" for case in negative], bool)),
            mean_looks=float(np.mean([case.looks for case in self.results])),
            most_looks=max(case.looks for case in self.results),
            read_in_full=sum(bool(case.doubts) for case in self.results),
            missed=[case.name for case in self.results if case.is_missed],
        )


def evaluate_cases(
    predictor: Predictor, guarantee: Guarantee, images: ImageSet, indices: Indices, found: Assessment
) -> CaseEvaluation:
    rule = predictor.case_rule
    assert rule
    seen = seen_images(predictor, found, signs_for(images, indices, found, predictor.info.score))
    has_label = images.labels[indices] == rule.label

    results = []
    for name, places in cases_among(images, indices).items():
        doubts = doubts_about([seen[row] for row in places], predictor, guarantee)
        rows = sorted(places.tolist(), key=lambda row: -seen[row].suspicion)
        call, looks = _read(rule, [seen[row] for row in rows], has_label[rows].tolist(), doubts)
        results.append(CaseResult(name, rows, [row for row in rows if has_label[row]], call, looks, doubts))
    labelled = labelled_cases(images, indices, found, rule.label, predictor.info.labels.index(rule.label))
    return CaseEvaluation(results, count_cases(rule, labelled))


def _read(
    rule: CaseRule, ranked: list[SeenImage], has_label: list[bool], doubts: list[CaseReason]
) -> tuple[Call | None, int]:
    """The call, and how many looks it took."""
    suspicions = [image.suspicion for image in ranked]
    looks: list[Look] = ["unseen"] * len(ranked)
    for place in progress(rule, suspicions, looks, doubts).to_look_at:
        looks[place] = "confirmed" if has_label[place] else "denied"
        if has_label[place]:
            break
    return progress(rule, suspicions, looks, doubts).call, len(looks) - looks.count("unseen")
