"""Find the files that are meant to be images."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from demur.errors import DataError

STRAY_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "dicomdir", "license", "readme", "icon\r"}
STRAY_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml", ".py"}


def entries(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without what operating systems and people leave beside images."""
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".")
        and path.name.lower() not in STRAY_NAMES
        and (path.suffix.lower() not in STRAY_SUFFIXES or path.is_dir())
    )


def is_stray(file: PurePath) -> bool:
    return file.name.lower() in STRAY_NAMES or file.suffix.lower() in STRAY_SUFFIXES


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    above = _above | {folder.resolve()}
    for path in entries(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:  # a link back up would never end
            yield from files_under(path, above)


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Folders are searched at any depth. A file that is named outright is always kept."""
    found = [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]
    if not found:
        raise DataError("Found no images in the given folders.")
    return found


def find_cases(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Each subfolder is a case, with the files at any depth in it. A folder with no subfolders is one itself."""
    cases: dict[Path, list[Path]] = {}
    for path in paths:
        if not path.is_dir():
            raise DataError(f"--by-case takes folders, and {printable(path)!r} is none.")
        inside = entries(path)
        folders = [entry for entry in inside if entry.is_dir()]
        loose = [entry for entry in inside if not entry.is_dir()]
        if folders and loose:
            raise DataError(f"{printable(loose[0])!r} lies beside the cases' folders. Move it into one, or away.")
        cases |= {folder: list(files_under(folder)) for folder in folders or [path]}
    if not any(cases.values()):
        raise DataError("Found no images in the given folders.")
    return cases


def printable(path: Path | str) -> str:
    """A file name need not be valid Unicode, but what we write must be."""
    return os.fsencode(path).decode(errors="replace")
