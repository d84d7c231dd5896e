"""How far readers agree, from the images that two of them have read blind."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from scipy.special import betaincinv

from demur.schema.readers import Agreement, ReadersReport
from demur.watch.readers import Panel, Reading, settling

MISSED_CONFIDENCE = 0.95

Pair = tuple[Reading, Reading]


def readers_report(images: Sequence[tuple[Panel, str | None]], *, several_readers: bool) -> ReadersReport:
    """From each image's readings, and the model's answer if it gave one."""
    pairs = [(panel.blind[0], panel.blind[1]) for panel, _ in images if len(panel.blind) > 1]
    by_readers: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for first, second in pairs:
        in_order = (first, second) if first.reader < second.reader else (second, first)
        by_readers[in_order[0].reader, in_order[1].reader].append(in_order)

    rechecked = [(settling(panel.blind), label) for panel, label in images if label and panel.recheck_chance(label)]
    was_missed = [reading.value != label for reading, label in rechecked if reading and reading.value is not None]
    missed, found_right = sum(was_missed), len(was_missed) - sum(was_missed)
    return ReadersReport(
        several_readers=several_readers,
        overall=agreement(sorted({reading.reader for pair in pairs for reading in pair}), pairs),
        pairs=[agreement(list(readers), by_readers[readers]) for readers in sorted(by_readers)],
        rechecked=len(was_missed),
        missed=missed,
        missed_high=float(betaincinv(missed + 1, found_right, MISSED_CONFIDENCE)) if found_right else 1,  # exact
    )


def agreement(readers: list[str], pairs: Sequence[Pair]) -> Agreement:
    """Every disagreement with the model is read again, but few agreements are. The weights undo that."""
    agreed = total = 0.0
    of_one: Counter[str | None] = Counter()
    of_the_other: Counter[str | None] = Counter()
    for one, other in pairs:
        weight = 1 / (max(one, other).chance or 1)  # of the later reading
        total += weight
        agreed += weight * (one.value == other.value)
        of_one.update({one.value: weight})
        of_the_other.update({other.value: weight})

    share = kappa = None
    if pairs:
        share = agreed / total
        by_chance = sum(of_one[value] * of_the_other[value] for value in of_one) / total**2
        kappa = (share - by_chance) / (1 - by_chance) if len({*of_one, *of_the_other}) > 1 else None
    count = sum(one.value == other.value for one, other in pairs)
    return Agreement(readers=readers, images=len(pairs), agreed=count, share=share, kappa=kappa)
