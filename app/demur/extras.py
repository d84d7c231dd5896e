"""torch is optional. Whatever needs it imports it under `needs_torch`, which says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from demur.errors import MissingExtraError

TORCH_EXTRA = (
    *("torch", "torchvision", "timm", "accelerate", "onnxscript", "onnx_ir", "transformers", "huggingface_hub"),
    "segmentation_models_pytorch",
)
INSTALL = "in Demur's repository, run `make install` or `pip install '.[torch]'`"


@contextmanager
def needs_torch(purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in TORCH_EXTRA:
            raise
        raise MissingExtraError(f"{purpose} needs Demur's torch extra: {INSTALL}.", name=error.name) from None
