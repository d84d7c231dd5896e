"""Notice when SQLite's file is moved, deleted or overwritten under a running server. SQLite itself would write on.

It would also write the old file's log into the new file, and so damage it. Hence:

| The file is                  | Told by     | Its log is                    | The server serves again   |
|------------------------------|-------------|-------------------------------|---------------------------|
| moved, deleted or replaced   | its inode   | written into the old file     | if that is moved back     |
| emptied, as `cp` does first  | its size    | left                          | if the same content comes |
| overwritten                  | its header  | copied aside, and emptied     | after a restart           |
"""

import os
import secrets
import shutil
import struct
import threading
from pathlib import Path
from typing import NamedTuple

from demur.errors import DatabaseError

MAGIC = b"SQLite format 3\0"
HEADER = struct.Struct(">16s2xB41xI4xI28x")  # https://www.sqlite.org/fileformat.html#the_database_header
WITH_A_LOG = 2
STAMPS = 2**31
SEAL_MARK = b"\nDemur backup, SHA-256: "  # a backup ends with this and 64 digits
SEAL_BYTES = len(SEAL_MARK) + 64
STRAY_LOG = "is left from another database, and may hold its latest decisions. Move it with that one, or delete it."
ADVICE = "under this server. Stop the server, and see `demur restore --help`."


class Header(NamedTuple):
    magic: bytes
    journal: int
    stamp: int  # SQLite's user_version, in which Demur counts its checkpoints
    identity: int  # SQLite's application_id, which Demur draws for each file


class SqliteFile:
    """It stays open, since closing any handle on a file drops all the locks that SQLite has on it in this process."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.name, self.path = str(path), path.resolve()
        self._log = Path(f"{self.path}-wal")
        self._aside = Path(f"{self._log}.overwritten-{secrets.token_hex(4)}")
        self.log_bytes = 0
        self.is_moved = False  # or deleted, or replaced by another file. It may yet be moved back.
        self.was_overwritten = False
        self._identity, self._inodes, self._last_change = 0, (0, 0), (0, 0)
        self._last_seen: Header | None = None
        self._lock = threading.Lock()
        try:
            if _has_content(self._log) and not _has_content(self.path):  # SQLite would delete the log
                raise DatabaseError(f"{self._log} {STRAY_LOG}")
            if create and not self.path.exists():
                self.path.touch(mode=0o600)  # it holds patient data
            self._handle = self.path.open("rb", buffering=0)
        except OSError as error:
            raise DatabaseError(f"Cannot open the review database {path}: {error.strerror}.") from None
        if fault := self._fault_at_the_start():
            self.close()
            raise DatabaseError(fault)

    def is_a_backup(self) -> bool:
        self._handle.seek(max(0, self.path.stat().st_size - SEAL_BYTES))
        return self._handle.read(len(SEAL_MARK)) == SEAL_MARK

    def follow(self, identity: int) -> None:
        """From now on, `require_unchanged` holds the file and its log to what they are now."""
        self._identity, self._last_seen = identity, self._header()
        self._inodes = self.path.stat().st_ino, self._log.stat().st_ino

    def require_unchanged(self) -> None:
        """Every commit pays for this, so the header is read only once the file has been written to."""
        if self._last_seen is None:
            return
        with self._lock:
            statuses = self._statuses()
            self.is_moved = statuses is None
            if statuses is None:
                raise DatabaseError(f"{self.name} or its -wal file has been moved, replaced or deleted {ADVICE}")
            file, log = statuses
            self.log_bytes = log.st_size
            if (file.st_ctime_ns, file.st_size) != self._last_change and not self.was_overwritten:
                header = self._header()
                if header is None:  # `cp` has only just begun
                    raise DatabaseError(f"{self.name} has been emptied {ADVICE}")
                self.was_overwritten = not self._can_follow(self._last_seen, header)
                self._last_seen, self._last_change = header, (file.st_ctime_ns, file.st_size)
        if self.was_overwritten:
            raise DatabaseError(f"{self.name} has been overwritten {ADVICE} Its log is kept as {self._aside.name}.")

    def set_the_log_aside(self) -> None:
        """With a copy of the old file, if anyone has one, it still makes the whole database."""
        self._aside.touch(mode=0o600)
        shutil.copyfile(self._log, self._aside)
        os.truncate(self._log, 0)

    def close(self) -> None:
        self._handle.close()

    def _statuses(self) -> tuple[os.stat_result, os.stat_result] | None:
        """Of the file and its log, if those are still the ones that SQLite has open."""
        try:
            file, log = self.path.stat(), self._log.stat()
        except OSError:
            return None
        return (file, log) if (file.st_ino, log.st_ino) == self._inodes else None

    def _can_follow(self, before: Header, now: Header) -> bool:
        """Writing the log into the file only ever takes it forward. A backup is older, or another file's."""
        is_no_older = (now.stamp - before.stamp) % STAMPS < STAMPS // 2
        return now.journal == WITH_A_LOG and now.identity in (before.identity, self._identity) and is_no_older

    def _fault_at_the_start(self) -> str | None:
        header = self._header()
        if _has_content(self.path) and (header is None or header.magic != MAGIC):
            return f"{self.name} is not a review database, and is left as it is. Give a new file."
        if _has_content(self._log) and header and header.journal != WITH_A_LOG:
            return f"{self._log} {STRAY_LOG}"
        return None

    def _header(self) -> Header | None:
        self._handle.seek(0)
        start = self._handle.read(HEADER.size)
        return Header(*HEADER.unpack(start)) if len(start) == HEADER.size else None


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
