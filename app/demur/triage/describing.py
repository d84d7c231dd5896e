"""One row of an assessment, as the prediction that users see."""

import numpy as np

from demur.errors import InferenceError
from demur.schema import ClassProbability, Familiarity, ModelId, ModelInfo, Prediction, Uncertainty
from demur.triage.assessment import Assessment
from demur.triage.policy import Policy


def describe(
    found: Assessment, row: int, model: ModelInfo, policy: Policy, *, top_k: int, draws: bool, request_id: str | None
) -> Prediction:
    if not found.sound[row]:
        raise InferenceError("The network returned NaN or no probabilities for this image. A person must look.")
    order = np.argsort(-found.mean[row], kind="stable")[:top_k]
    listed = zip(order.tolist(), found.mean[row, order].tolist(), found.variance[row, order].tolist(), strict=True)
    classes = [
        ClassProbability(label=model.labels[number], probability=mean, variance=variance)
        for number, mean, variance in listed
    ]
    reasons = found.reasons(row)
    return Prediction(
        label=classes[0].label,
        probability=classes[0].probability,
        variance=classes[0].variance,
        abstain=bool(reasons),
        reasons=reasons,
        uncertainty=Uncertainty(
            score=policy.score,
            value=found.scores[policy.score][row],
            threshold=policy.threshold,
            entropy=found.scores["entropy"][row],
            mutual_information=found.scores["mutual_information"][row],
        ),
        familiarity=policy.familiarity
        and Familiarity(distance=found.distance[row], sharpness=found.sharpness[row], **dict(policy.familiarity)),
        classes=classes,
        samples=model.samples,
        guarantee=model.guarantee,
        model=ModelId(name=model.name, version=model.version),
        request_id=request_id,
        draws=found.draws[row][:, order].tolist() if draws else None,
    )
