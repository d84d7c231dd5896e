"""Several networks as one model. Its `weights` and `graphs` files each hold the members' own, by number."""

import logging
from collections.abc import Sequence

import numpy as np

from demur.bundle.bundle import Bundle
from demur.bundle.files import FileKind
from demur.bundle.manifest import ENSEMBLE, Architecture, Manifest
from demur.errors import ModelError

log = logging.getLogger(__name__)

OWN_TO_A_MEMBER = {"mean", "std", "bgr"}


def ensemble_of(members: Sequence[Bundle]) -> Bundle:
    """The members see one picture, which each then normalises in its own way."""
    from demur.datasets.record import Record  # not at the top: serving does without scipy.sparse

    first = members[0].manifest
    for number, member in enumerate(members, start=1):
        _require_fit(first, member.manifest, number)
    if len({member.manifest.files["weights"] for member in members}) < len(members):
        raise ModelError("Two of the models have the same weights. An ensemble needs different ones.")

    described = [
        member.manifest.model_dump(mode="json", include={"architecture", "preprocessing"}) for member in members
    ]
    manifest = Manifest(
        architecture=Architecture(
            name=ENSEMBLE, options={"members": list(described)}, single_output=first.architecture.single_output
        ),
        task=first.task,
        labels=first.labels,
        mask_values=first.mask_values,
        preprocessing=first.preprocessing.model_copy(update={"mean": (0.0,), "std": (1.0,), "bgr": False}),
        activation=first.activation,
        origin=", ".join(filter(None, (member.manifest.origin for member in members))) or None,
        credit=" ".join(dict.fromkeys(filter(None, (member.manifest.credit for member in members)))) or None,
    )
    bundle = pack(Bundle("model", manifest), "weights", [member.files["weights"] for member in members])
    if all("graph" in member.files for member in members):
        bundle = pack(bundle, "graphs", [member.files["graph"] for member in members])
    record = Record.merged([Record(member.arrays("splits")) for member in members])
    return bundle.with_arrays("splits", record.arrays) if record.arrays else bundle


def members_of(bundle: Bundle) -> list[Bundle]:
    """Each has its own masks, and its share of the samples."""
    manifest, weights, graphs = bundle.manifest, bundle.arrays("weights"), bundle.arrays("graphs")
    members = []
    for number, described in enumerate(manifest.members):
        its_samples = range(number, manifest.samples, len(manifest.members))  # they take turns
        own = Manifest(
            **described,
            task=manifest.task,
            labels=manifest.labels,
            activation=manifest.activation,
            precision=manifest.precision,
            samples=max(2, len(its_samples)),
            seed=manifest.seed + number,
        )
        member = Bundle(bundle.name, own).with_file("weights", weights[str(number)].tobytes())
        members.append(member.with_file("graph", graphs[str(number)].tobytes()) if str(number) in graphs else member)
    return members


def pack(bundle: Bundle, kind: FileKind, contents: Sequence[bytes]) -> Bundle:
    return bundle.with_arrays(
        kind, {str(number): np.frombuffer(each, np.uint8) for number, each in enumerate(contents)}
    )


def _require_fit(first: Manifest, other: Manifest, number: int) -> None:
    if other.members:
        raise ModelError(f"Model {number} is an ensemble already. Import its members instead.")
    if other.task != first.task:
        raise ModelError(f"Model {number} does the task {other.task}, and the first the task {first.task}.")
    if other.labels != first.labels:
        raise ModelError(
            f"Model {number} has other labels than the first. If only in spelling, give one list with --labels-file."
        )
    if (other.input_shape, other.activation, other.outputs) != (first.input_shape, first.activation, first.outputs):
        raise ModelError(
            f"Model {number} takes {other.input_shape} and ends in {other.activation}, but the first takes "
            f"{first.input_shape} and ends in {first.activation}. An ensemble's members must agree: try --size."
        )
    own, shared = dict(other.preprocessing), dict(first.preprocessing)
    if differing := [name for name in own if own[name] != shared[name] and name not in OWN_TO_A_MEMBER]:
        log.warning(
            "Model %d has another %s than the first, whose own is used for all.", number, " and ".join(differing)
        )
