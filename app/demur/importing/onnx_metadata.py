"""What an ONNX file says of itself: its classes, and how it wants its images."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from demur.errors import ModelError

LABEL_KEYS = (
    "names",
    "class_names",
    "label_names",
    "classes",
    "labels",
    "categories",
    "id2label",
    "label2id",
    "class_to_idx",
    "idx_to_class",
)
ORDER_KEYS = ("image.bitmappixelformat", "channel_order", "color_format", "color_order", "pixel_format")
# What black and white become, under each name that ONNX's own metadata has for a range.
RANGES = {
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
}
PASS_FLAGS = "Pass --mean and --std."
BOXED_VALUE = re.compile(r"np\.\w+\(('[^']*'|\"[^\"]*\"|[^()]*)\)")  # np.str_('cat')
BOXED_LIST = re.compile(r"\s*\w+\((\[.*\])[^][]*\)\s*", re.DOTALL)  # tensor([0.5]), dict_keys(['cat'])


def lists_of_labels(metadata: Mapping[str, str]) -> list[object]:
    """Keys are in lower case. A number alone is only how many classes there are."""
    values = [_value(metadata[key]) for key in LABEL_KEYS if key in metadata]
    return [names for names in values if isinstance(names, list | dict) and len(names) > 1]


def stated_preprocessing(metadata: Mapping[str, str], flags: Collection[str], *, takes_bytes: bool) -> dict[str, Any]:
    """The `Preprocessing` fields that follow from it. Where `flags` set the mean and std, its own need not be sound."""
    is_bgr = any(metadata.get(key, "").lower().startswith("bgr") for key in ORDER_KEYS)
    fields: dict[str, Any] = {"bgr": is_bgr}
    if metadata.get("image.colorspacegamma", "").lower() == "linear":
        raise ModelError("The graph asks for linear light, and Demur gives sRGB. Export it with that conversion.")
    is_ultralytics = "ultralytics" in metadata.get("author", "").lower()
    if is_ultralytics:  # its classifiers see the central square
        fields["crop"] = 1
    if isinstance(sides := _value(metadata.get("imgsz", "")), list) and len(sides) == 2 and sides[0] == sides[1]:
        fields["size"] = sides[0]
    if "mean" in flags and "std" in flags:
        return fields
    if name := metadata.get("image.nominalpixelrange", "nominalrange_0_255" if takes_bytes else "").lower():
        if name not in RANGES:
            raise ModelError(f"The graph asks for pixels of {name!r}, which ONNX does not define. {PASS_FLAGS}")
        fields |= _scaling(*RANGES[name])
    if is_ultralytics:
        fields |= _scaling(0, 1)
    normalising = _normalising(metadata, is_bgr=is_bgr)
    changes_nothing = normalising and set(normalising["mean"]) == {0} and set(normalising["std"]) == {1}
    if changes_nothing:  # so any range that it states still holds
        return normalising | fields
    return fields | normalising


def _scaling(black: float, white: float) -> dict[str, list[float]]:
    return {"mean": [-black / (white - black)], "std": [1 / (white - black)]}


def _normalising(metadata: Mapping[str, str], *, is_bgr: bool) -> dict[str, list[float]]:
    """Its mean and std are in the order of the graph's channels, and for values up to 1 or up to 255."""
    texts = {key: metadata.get(key) or metadata.get(f"image_{key}") for key in ("mean", "std")}
    if not any(texts.values()):
        return {}
    try:
        stated = {key: _numbers(text) for key, text in texts.items() if text}
    except ValueError:
        raise ModelError(f"The mean and std in the graph's metadata are no lists of numbers. {PASS_FLAGS}") from None
    stated = {"mean": [0.0], "std": [1.0]} | stated
    white = 255 if max(stated["mean"] + stated["std"]) > 1 else 1
    return {key: [value / white for value in (values[::-1] if is_bgr else values)] for key, values in stated.items()}


def _numbers(text: str) -> list[float]:
    return [float(each) for each in re.findall(r"[^][(),\s]+", _unboxed(text))]


def _value(text: str) -> object:
    """As JSON, as Python or NumPy prints it, or as a list with line breaks, semicolons or commas."""
    text = _unboxed(text).strip()
    with_commas = re.sub(r"'\s+'", "', '", text)
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(with_commas)
            return list(value) if isinstance(value, tuple) else value
    if re.fullmatch(r"\[[^][]*\]", text):
        text = text[1:-1].strip()
    separator = next((each for each in "\n;" if each in text), ",")
    return [item.strip() for item in text.split(separator)]


def _unboxed(text: str) -> str:
    """Without the names of types, which `str` puts around NumPy's and torch's values."""
    whole = BOXED_LIST.fullmatch(text)
    return BOXED_VALUE.sub(r"\1", whole[1] if whole else text)
