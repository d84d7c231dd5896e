"""Find the file that a table's row means, though it was written elsewhere or without its folder or extension."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from demur.errors import DataError
from demur.images.files import files_under

# Label Studio serves files under these addresses, and puts eight digits before the name of each upload.
LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=(.+)")
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")
UPLOAD = re.compile(rf".*/data/upload/(?:\d+/)?((?:{UPLOAD_PREFIX.pattern})?([^/]+))")
WHOLE_NUMBER = re.compile(r"(\d+)\.0")  # as pandas writes ids once it has taken them for floats


class Finder:
    def __init__(self, roots: Sequence[Path]) -> None:
        if absent := [root for root in roots if not root.is_dir()]:
            raise DataError(f"--images names {absent[0]}, which is not a folder.")
        self.roots = roots
        self._guessed_from: dict[Path, str] = {}

    def find(self, written: str, where: str) -> Path:
        """A file that is nowhere comes back as it was written, to be listed among the unreadable."""
        name = written.replace("\\", "/")
        matches = self._as_written(name)
        if not matches and (matches := self._from_another_machine(name)):
            other = self._guessed_from.setdefault(matches[0], name)
            if other != name:
                raise DataError(f"{where}: both {written!r} and {other!r} would be {matches[0]}. Check --images.")
        if len(matches) > 1 and len({match.resolve() for match in matches}) > 1:
            raise DataError(
                f"{where}: {written!r} could be {matches[0]} or {matches[1]}. Name the folders to search with --images."
            )
        return matches[0] if matches else self.roots[0] / name

    def _as_written(self, name: str) -> list[Path]:
        return self._right_below(name) or self._by_ending.get(PurePosixPath(name).as_posix(), [])

    def _from_another_machine(self, name: str) -> list[Path]:
        if upload := UPLOAD.fullmatch(name):
            as_stored, as_uploaded = map(unquote, upload.groups())
            return self._by_ending.get(as_stored) or self._by_uploaded_name.get(as_uploaded, [])
        if whole := WHOLE_NUMBER.fullmatch(name):
            return self._by_ending.get(whole[1], [])
        if local := LOCAL_FILE.fullmatch(name):
            name = unquote(local[1])
        elif "://" in name:
            name = unquote(name.partition("?")[0])
        return self._without_foreign_folders(name)

    def _without_foreign_folders(self, name: str) -> list[Path]:
        """It stops where the rest names a folder that is here, so that a missing file is not taken from another."""
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        for start in range(len(parts)):
            rest = "/".join(parts[start:])
            if any((root / rest).parent.is_dir() for root in self.roots):
                return self._right_below(rest)
        return []

    def _right_below(self, name: str) -> list[Path]:
        return [root / name for root in self.roots if (root / name).is_file()]

    @cached_property
    def _files(self) -> list[tuple[Path, Path]]:
        """Each with its root, from one walk."""
        return [(root, file) for root in self.roots for file in files_under(root)]

    @cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        """Each file under every ending of its path, with and without its extension."""
        index = defaultdict(list)
        for root, file in self._files:
            *folders, name = file.parts[len(root.parts) :]
            for depth in range(len(folders) + 1):
                for last in {name, file.stem}:
                    index["/".join([*folders[depth:], last])].append(file)
        return index

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[Path]]:
        """Label Studio turns a name's spaces into underscores, and drops its brackets and the like."""
        index = defaultdict(list)
        for _, file in self._files:
            for name in {file.name, re.sub(r"[^-\w.]", "", file.name.replace(" ", "_"))}:
                index[name].append(file)
        return index
