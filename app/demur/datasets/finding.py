"""Find the file that a table's row means, though its folder or its extension may be left out."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from demur.errors import DataError
from demur.images.files import files_under


class Finder:
    def __init__(self, roots: Sequence[Path]) -> None:
        if absent := [root for root in roots if not root.is_dir()]:
            raise DataError(f"--images names {absent[0]}, which is not a folder.")
        self.roots = roots

    def find(self, written: str, where: str) -> Path:
        """A file that is nowhere comes back as it was written, to be listed among the unreadable."""
        name = written.replace("\\", "/")
        matches = [root / name for root in self.roots if (root / name).is_file()]
        if not matches and not Path(name).is_absolute():
            matches = self._by_ending.get(PurePosixPath(name).as_posix(), [])
        if len(matches) > 1 and len({match.resolve() for match in matches}) > 1:
            raise DataError(
                f"{where}: {written!r} could be {matches[0]} or {matches[1]}. Name the folders to search with --images."
            )
        return matches[0] if matches else self.roots[0] / name

    @cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        """One walk lists each file under every ending of its path, with and without its extension."""
        index = defaultdict(list)
        for root in self.roots:
            for file in files_under(root):
                *folders, name = file.parts[len(root.parts) :]
                for depth in range(len(folders) + 1):
                    for last in {name, file.stem}:
                        index["/".join([*folders[depth:], last])].append(file)
        return index
