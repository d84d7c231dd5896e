"""Keep the graphs of networks that have none stored, so that a second start neither builds nor traces them."""

import hashlib
import json
import logging
from importlib.metadata import version
from pathlib import Path

from demur.storage import atomic_write

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "torchvision", "timm", "onnxscript", "onnxruntime")
CHECKSUM_BYTES = 32


def cache_file(folder: Path, identity: str) -> Path:
    """Named after the network and all code that shapes its graph."""
    digest = hashlib.sha256(json.dumps([identity, *map(version, LIBRARIES)]).encode())
    package = Path(__file__).parents[1]
    for source in sorted([*package.glob("sampling/*.py"), *package.glob("networks/*.py")]):
        digest.update(source.read_bytes())
    return folder / f"{digest.hexdigest()[:32]}.graph"


def read_cached(path: Path) -> bytes | None:
    """None if the entry is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, graph = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return graph if hashlib.sha256(graph).digest() == checksum else None


def write_cached(path: Path, graph: bytes) -> None:
    try:
        with atomic_write(path) as file:
            file.write(hashlib.sha256(graph).digest())
            file.write(graph)
    except OSError as error:
        log.warning("Cannot write to the cache in %s (%s), so each start will compile.", path.parent, error.strerror)
