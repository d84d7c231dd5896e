"""What a client makes of values that only a later server knows. None is refused, and none reads as an answer."""

from typing import TypeVar, get_args

from demur.schema import Finding, Prediction, TaskName, WatchStatus
from demur.schema.cases import Call, CaseState
from demur.schema.review import CaseReport, DecisionRecord

Reply = TypeVar("Reply")


def with_caution(reply: Reply) -> Reply:
    if isinstance(reply, Prediction) and _is_beyond_us(reply):
        findings = [finding.model_copy(update={"abstain": True}) for finding in reply.findings]
        return reply.model_copy(update={"abstain": True, "guarantee": None, "findings": findings})
    if isinstance(reply, DecisionRecord):
        return reply.model_copy(update={"prediction": with_caution(reply.prediction)})
    if isinstance(reply, CaseReport) and _is_case_beyond_us(reply):
        return reply.model_copy(update={"abstain": True, "guarantee": None})
    return reply


def _is_beyond_us(prediction: Prediction) -> bool:
    has_unknown_status = prediction.watch is not None and prediction.watch.status not in get_args(WatchStatus)
    answers: list[Prediction | Finding] = [prediction, *prediction.findings]
    answers_despite_a_reason = any(each.reasons and not each.abstain for each in answers)
    return prediction.task not in get_args(TaskName) or has_unknown_status or answers_despite_a_reason


def _is_case_beyond_us(case: CaseReport) -> bool:
    has_unknown_status = case.watch is not None and case.watch.status not in get_args(WatchStatus)
    return case.state not in get_args(CaseState) or case.call not in (None, *get_args(Call)) or has_unknown_status
