"""Draw images for checking, before anyone has seen them, and say in which audits each counts."""

from dataclasses import dataclass

from demur.decision import Draw
from demur.predictor import Predictor
from demur.review.audits import OF_SOURCE, ON_PROBATION, POOLED
from demur.schema import UNLISTED_SOURCE, ModelId, Prediction, Watch
from demur.serving.oversight import Overseen
from demur.watch.chances import Tiers, Traffic
from demur.watch.standing import Standing


def tiers_for(predictor: Predictor) -> Tiers:
    """Under a promise by patient a case's drawn images share one vote, so they need one chance."""
    guarantee = predictor.info.guarantee
    if predictor.reference is None or guarantee is None or guarantee.per_group:
        return Tiers()
    return Tiers.of(predictor.reference.scores, predictor.info.threshold)


@dataclass(frozen=True)
class Drawing:
    """For one version."""

    model: ModelId
    rate: float
    tiers: Tiers
    traffic: Traffic

    def draw(self, lot: float, own: Prediction, overseen: Overseen, standing: Standing) -> Draw | None:
        """`own` is the model's prediction, before the watch had its say."""
        if standing.is_suspended(self.model):  # a person sees every image, so all can certify its successor
            return Draw(1, weights={})
        source, is_withheld = overseen.source, overseen.is_withheld
        is_drifted, is_unlisted = source in standing.withdrawn(self.model), _is_unlisted(overseen.watch)
        its_rate = self.rate if is_unlisted else self.rate_for(source, standing)
        if is_withheld and (is_drifted or is_unlisted):  # the same goes for this source
            its_rate = 1
        score = None if own.abstain else own.uncertainty.value
        in_the_pool, in_its_source = self.tiers.chance(self.rate, score), self.tiers.chance(its_rate, score)
        chance = max(in_the_pool.own, in_its_source.own)
        if lot >= chance:
            return None

        weights = {}
        if own.guarantee is not None and not is_unlisted:
            if lot < in_the_pool.own and not is_withheld:
                weights[POOLED] = in_the_pool.weight
            # An odd case of a healthy source was never answered. A drifted one is tested on what it would answer.
            if lot < in_its_source.own and (is_drifted or not is_withheld):
                weights[OF_SOURCE + source] = in_its_source.weight
                if standing.first_alarm(self.model, source):
                    weights[ON_PROBATION + source] = in_its_source.weight
        return Draw(
            chance, weights, representative=lot < in_the_pool.floor, representative_of_source=lot < in_its_source.floor
        )

    def rate_for(self, source: str, standing: Standing) -> float:
        return self.traffic.rate_for(source, self.rate, is_drifted=source in standing.withdrawn(self.model))


def _is_unlisted(watch: Watch | None) -> bool:
    return watch is not None and watch.cause == UNLISTED_SOURCE
