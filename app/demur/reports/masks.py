"""What an evaluation shows of masks: their Dice, and pictures with both outlines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.stats import spearmanr

from demur.arrays import Flags, Floats, Indices
from demur.images.display import ForDisplay, as_png
from demur.images.masks import COLOURS, LabelMap, draw_mask
from demur.reports.evaluation import SINGLE_PASS, Columns, MarkedEvaluation, Row
from demur.reports.figures import Bin, OutlineFigures
from demur.tasks.mask import USUAL_MIN_DICE
from demur.triage.assessment import Assessment

PICTURE_SIDE = 240
MODELS_COLOUR, TRUE_COLOUR = COLOURS[:2]


@dataclass(frozen=True, kw_only=True)
class MaskEvaluation(MarkedEvaluation):
    @staticmethod
    def count_right_samples(found: Assessment, truth: Indices) -> int:
        """No single sample's outline is kept."""
        return 0

    def reliability_bins(self) -> list[Bin]:
        return []

    def own_figures(self) -> dict[str, Any]:
        dice, answered = self.marked.dice, self.assessment.answered
        outlines = OutlineFigures(
            min_dice=self.predictor.manifest.min_dice or USUAL_MIN_DICE,
            mean_dice=float(dice.mean()),
            median_dice=float(np.median(dice)),
            mean_dice_answered=float(dice[answered].mean()) if answered.any() else None,
            mean_dice_dropout_off=float(self.marked_plainly.dice.mean()),
            mean_expected_dice=float(1 - self.assessment.scores["least_confidence"].mean()),
            rank_correlations={
                name: _rank_correlation(scores, self.marked_plainly.dice if name == SINGLE_PASS else dice)
                for name, (scores, _) in self.rankings.items()
            },
        )
        return {"outlines": outlines}

    def answer_in_words(self, row: int) -> Row:
        mask = self.images.entries[self.indices[row]].mask
        return {"true_label": mask and mask.name, "label": f"Dice {self.marked.dice[row]:.3f}"}

    def own_columns(self, row: int) -> Columns:
        expected = 1 - self.assessment.scores["least_confidence"][row]
        return Columns({"dice": float(self.marked.dice[row]), "expected_dice": float(expected)}, {})

    def right_or_wrong(self, row: int) -> str:
        return "wrong" if self.wrong[row] else "right"

    def thumbnail(self, row: int) -> bytes:
        """The whole image, with the edges of its own mask and of the model's."""
        index = self.indices[row]
        entry, for_display = self.images.entries[index], ForDisplay.like(self.images.preprocessing)
        assert entry.mask
        planes = self.images.read(entry.source, for_display.model_copy(update={"size": PICTURE_SIDE}))
        picture = np.broadcast_to(planes, (3, *planes.shape[1:])).copy()
        size = picture.shape[2], picture.shape[1]

        true = np.asarray(Image.fromarray(entry.mask.read()).resize(size, Image.Resampling.NEAREST))
        [outline] = self.predictor.assess(self.images.pixels([index])).outlines
        for mask, colour in ((true, TRUE_COLOUR), (draw_mask(outline.mean, *size), MODELS_COLOUR)):
            picture[:, _edges(mask)] = np.array(colour)[:, None] / 255
        return as_png(picture)


def _rank_correlation(scores: Floats, dice: Floats) -> float | None:
    """Spearman's, between how sure it is and the Dice. Unlike an AUROC, it needs no wrong outlines."""
    return float(spearmanr(-scores, dice).statistic) if np.ptp(scores) and np.ptp(dice) else None


def _edges(mask: LabelMap) -> Flags:
    return np.asarray(maximum_filter(mask, 3) != minimum_filter(mask, 3))
