"""The inbox on disk. Nothing here deletes or overwrites a file that it did not write.

S-17/a.png  ->  done/S-17/a.png      with a.png.json, then a.png.verdict.N.json and case.N.json
                failed/S-17/a.png    with a.png.json, which has the reason
"""

import errno
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from demur.errors import DemurError
from demur.schema.outbox import Result
from demur.storage import atomic_write

TOP, DONE, FAILED = PurePath(), "done", "failed"
LITTER = {
    "thumbs.db",
    ".ds_store",
    "desktop.ini",
    "@eadir",
    "#recycle",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}
LONGEST_NAME_BYTES = 200  # of 255, which leaves room for what the names of its results add
LONGEST_SUFFIX = 8


class InboxFolder:
    """Paths are relative to it."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._one_failure = threading.Lock()  # a file may have the name of another's reason
        try:
            for folder in (self.root, self.root / DONE, self.root / FAILED):
                folder.mkdir(exist_ok=True)
        except OSError as error:
            raise DemurError(f"{root} cannot be the inbox: {error.strerror}.") from None
        self._root_status = self.root.stat()

    def files(self, faults: list[OSError], folder: PurePath = TOP) -> Iterator[tuple[PurePath, os.stat_result]]:
        """Those that have not been taken. `faults` takes the error of each folder that cannot be listed."""
        for entry in self._entries(folder, faults):
            with suppress(FileNotFoundError):  # it has been renamed since
                if entry.is_dir(follow_symlinks=False):
                    yield from self.files(faults, folder / entry.name)
                else:
                    yield folder / entry.name, entry.stat(follow_symlinks=False)

    def remove_emptied(self, unchanged_since: float, folder: PurePath = TOP) -> None:
        """A folder follows its files, or each finished case would be listed for ever. One that never had any stays."""
        for entry in self._entries(folder, []):
            with suppress(OSError):  # as when a file has just come
                if entry.is_dir(follow_symlinks=False):
                    inner, is_quiet = folder / entry.name, entry.stat().st_mtime < unchanged_since
                    self.remove_emptied(unchanged_since, inner)
                    if is_quiet and any((self.root / end / inner).is_dir() for end in (DONE, FAILED)):
                        self._remove_if_only_litter(inner)

    def may_be_open_for_writing(self, path: PurePath) -> bool:
        """Linux grants no lease to read such a file. Nor, often, one on a share, where waiting longer is wise too."""
        if sys.platform == "linux":
            import fcntl

            try:
                with (self.root / path).open("rb") as file:
                    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal to a holder would end Demur
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                return error.errno == errno.EAGAIN
        return False

    def free_name(self, path: PurePath, end: str) -> PurePath:
        """Its own, unless that is too long, or a file or a result in `end` has it: scanners use names again."""
        if len(os.fsencode(path.name)) <= LONGEST_NAME_BYTES and not self._is_taken(path, end):
            return path
        return another_name(path)

    def finish(self, path: PurePath, name: PurePath) -> None:
        """`name` is the one that its results have."""
        is_a_second_copy = os.path.lexists(self.root / DONE / name)
        self._move(path, Path(DONE, self.free_name(name, DONE) if is_a_second_copy else name))

    def fail(self, path: PurePath, why: Result) -> None:
        """The reason first, so that no file is there without one."""
        with self._one_failure:
            name = self.free_name(path, FAILED)
            self.write(Path(FAILED, f"{name}.json"), why)
            self._move(path, Path(FAILED, name))

    def write(self, path: Path, result: Result) -> None:
        self._require_mounted()
        with atomic_write(self.root / path) as file:
            file.write(f"{result.model_dump_json(indent=2)}\n".encode())

    def _entries(self, folder: PurePath, faults: list[OSError]) -> list[os.DirEntry[str]]:
        try:
            if folder == TOP:
                self._require_mounted()
            with os.scandir(self.root / folder) as entries:
                found = [entry for entry in entries if entry.name.lower() not in LITTER]
            return [entry for entry in found if not self._is_an_end(entry)] if folder == TOP else found
        except OSError as error:
            if folder == TOP or not isinstance(error, FileNotFoundError):
                faults.append(error)
            return []

    def _is_an_end(self, entry: os.DirEntry[str]) -> bool:
        """`Done` is a case, unless the share ignores the case of letters."""
        end = self.root / entry.name.lower()
        return end.name in (DONE, FAILED) and end.exists() and end.samefile(entry)

    def _require_mounted(self) -> None:
        """A share that is unmounted leaves an empty folder in its place, where results would vanish."""
        status = self.root.stat()
        if not os.path.samestat(status, self._root_status) and not (self.root / DONE).is_dir():
            raise OSError(errno.ENODEV, f"it is another folder now, with no `{DONE}`. Mount the share, or make that")
        self._root_status = status

    def _remove_if_only_litter(self, folder: PurePath) -> None:
        names = [path.name for path in (self.root / folder).iterdir()]
        if all(name.lower() in LITTER or name.startswith("._") for name in names):
            for name in names:
                self._move(folder / name, Path(DONE, self.free_name(folder / name, DONE)))
            (self.root / folder).rmdir()

    def _is_taken(self, path: PurePath, end: str) -> bool:
        return any(os.path.lexists(self.root / end / f"{path}{suffix}") for suffix in ("", ".json"))

    def _move(self, path: PurePath, to: Path) -> None:
        (self.root / path).lstat()  # if it has gone, so may the share have
        (self.root / to).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).rename(self.root / to)


def another_name(path: PurePath) -> PurePath:
    stem = os.fsencode(path.stem)[: LONGEST_NAME_BYTES // 2].decode(errors="ignore")
    return path.with_name(f"{stem}.{secrets.token_hex(4)}{path.suffix[:LONGEST_SUFFIX]}")
