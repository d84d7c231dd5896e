"""A model is a folder: `model.json`, safetensors files and a compiled graph."""

from demur.bundle.bundle import Bundle
from demur.bundle.certificate import Certificate
from demur.bundle.folder import BUNDLED, is_bundled, load_bundle, locate, models_in, save_bundle
from demur.bundle.manifest import Architecture, Manifest

__all__ = [
    "BUNDLED",
    "Architecture",
    "Bundle",
    "Certificate",
    "Manifest",
    "is_bundled",
    "load_bundle",
    "locate",
    "models_in",
    "save_bundle",
]
