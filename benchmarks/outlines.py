"""Do samples find bad outlines better than one plain pass? python -m benchmarks.outlines MODEL DATA"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from demur import Predictor, reports
from demur.bundle import load_bundle
from demur.cli.options import images_for
from demur.datasets.columns import TableOptions
from demur.datasets.record import Record, Role, roles_of
from demur.reports.plots import OF_OUTLINES


def main(model: str, data: Path) -> None:
    """Certifying images count too. They set a threshold, and these figures use none."""
    bundle = load_bundle(model)
    images = images_for(bundle, data, TableOptions(), None, None)
    unseen = np.flatnonzero(roles_of(images, Record(bundle.arrays("splits"))) > Role.VAL)
    figures = reports.evaluate(Predictor(bundle), images, unseen).figures
    outlines, right = figures.outlines, figures.accuracy.monte_carlo_mean
    rows = [
        [words, f"{figures.scores[name].error_auroc or np.nan:.3f}", f"{outlines.rank_correlations[name]:.2f}"]
        for name, words in OF_OUTLINES.items()
    ]
    title = (
        f"{bundle.name}: {right.total} images, {right.total - right.count} below a Dice of {outlines.min_dice}. "
        f"Mean Dice {outlines.mean_dice:.3f}, and {outlines.mean_dice_dropout_off:.3f} from a plain pass."
    )
    print_table(title, ["Score", "AUROC for bad outlines", "Rank correlation with the Dice"], rows)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
