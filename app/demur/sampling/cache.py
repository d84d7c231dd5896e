"""Keep compiled graphs on disk, so that a second start neither builds nor traces the network."""

import hashlib
import json
import logging
import zipfile
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from demur.sampling.anatomy import Anatomy, Site
from demur.storage import atomic_write

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "torchvision", "timm", "onnxscript", "onnxruntime")


@dataclass(frozen=True)
class Compiled:
    anatomy: Anatomy
    trunk: bytes
    sampled: bytes


def cache_file(folder: Path, identity: str) -> Path:
    """Named after the network and all code that shapes its graphs. A zip, for its checksums."""
    digest = hashlib.sha256(json.dumps([identity, *map(version, LIBRARIES)]).encode())
    package = Path(__file__).parents[1]
    for source in sorted([*package.glob("sampling/*.py"), *package.glob("networks/*.py")]):
        digest.update(source.read_bytes())
    return folder / f"{digest.hexdigest()[:32]}.zip"


def read_compiled(path: Path) -> Compiled | None:
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read("anatomy.json"))
            sites = tuple(Site(**site | {"shape": tuple(site["shape"])}) for site in fields["sites"])
            anatomy = Anatomy(**fields | {"sites": sites, "taps": tuple(fields["taps"])})
            return Compiled(anatomy, archive.read("trunk.onnx"), archive.read("sampled.onnx"))
    except (OSError, KeyError, zipfile.BadZipFile):
        return None


def write_compiled(path: Path, compiled: Compiled) -> None:
    try:
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("anatomy.json", json.dumps(asdict(compiled.anatomy)))
            archive.writestr("trunk.onnx", compiled.trunk)
            archive.writestr("sampled.onnx", compiled.sampled)
    except OSError as error:
        log.warning("Cannot write to the cache in %s (%s), so each start will compile.", path.parent, error.strerror)
