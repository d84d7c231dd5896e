"""The manual's code blocks, and a reader who types them.

A block of `sh` or `python` is run, unless its first line is the MARK. A block of `text` or `json` that follows one
directly shows what it prints, with … for whatever is left out.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from support import ROOT, require_program
from support.servers import serve_in_process

MARK = "# Not run by the tests: "
COMMANDS, OUTPUTS = ("sh", "python"), ("text", "json")
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```\n", re.DOTALL | re.MULTILINE)
PAGES = sorted(
    str(page.relative_to(ROOT)) for each in ("README.md", "docs/*.md", "models/*/README.md") for page in ROOT.glob(each)
)
USUAL_ADDRESS = "127.0.0.1:8000"


class Block(NamedTuple):
    language: str
    text: str
    prose: str  # since the block before
    shown: "Block | None" = None

    @property
    def is_run(self):
        return self.language in COMMANDS and not self.text.startswith(MARK)

    @property
    def lines(self):
        """Each command whole, without its comment."""
        lines = (re.sub(r"(^|\s+)# .*", "", line) for line in re.sub(r"\\\n\s*", "", self.text).splitlines())
        return [line.strip() for line in lines if line.strip()]


def blocks_of(page):
    text, blocks, end = (ROOT / page).read_text(), [], 0
    for found in FENCED.finditer(text):
        block, end = Block(found[1], textwrap.dedent(found[2]), text[end : found.start()]), found.end()
        if block.language in OUTPUTS and not block.prose and blocks and blocks[-1].language in COMMANDS:
            blocks[-1] = blocks[-1]._replace(shown=block)
        else:
            blocks.append(block)
    return blocks


def assert_shows(shown, printed):
    if shown.language == "json":
        assert_is_part_of(json.loads(shown.text.replace(", …", "")), json.loads(printed))
        return
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in shown.text.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line!r} is not in its place in:\n{printed}"


def assert_is_part_of(shown, found, name="the reply"):
    if isinstance(shown, dict):
        for field in shown:
            assert_is_part_of(shown[field], found[field], field)
    elif isinstance(shown, list) and shown:
        for pair in zip(shown, found[: len(shown)], strict=True):
            assert_is_part_of(*pair, name)
    else:
        assert shown in ("…", found), f"The page shows {shown!r} for {name}, which is {found!r}"


class Reader(ExitStack):
    """Types blocks into one shell, in a folder. A block that ends in `demur serve` replaces the server."""

    def __init__(self, folder, **variables):
        super().__init__()
        require_program("curl")
        self.server, self.printed = None, ""
        self.swapped = {}  # words of the manual, such as an address, with what to type in their place
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.variables = os.environ | {"PWD": str(folder), "PATH": path, "DEMUR_PORT": "0"} | variables
        self.variables |= {"DEMUR_WORKERS": "1", "DEMUR_CACHE_DIR": str(folder / ".cache")}

    @property
    def folder(self):
        return Path(self.variables["PWD"])

    def follow(self, blocks, *, by_hand=None):
        """`by_hand` has the page's words for each step that is no command, with what to do there."""
        steps = dict(by_hand or {})
        for block in blocks:
            for words in [words for words in steps if words in block.prose]:
                steps.pop(words)()
            if block.is_run:
                self.type(block)
        assert not steps, f"The page no longer says {list(steps)}"

    def type(self, block):
        text = block.text
        for usual, ours in self.swapped.items():
            text = text.replace(usual, ours)
        if block.lines[-1].startswith(("demur serve", "make run")):
            self._serve(text)
            printed = self.server.err.read_text().replace(self.swapped[USUAL_ADDRESS], USUAL_ADDRESS)
        else:
            printed = self._run(text if block.language == "sh" else f"python - <<'END'\n{text}END", block.shown)
        self.printed += printed
        if block.shown:
            assert_shows(block.shown, printed)

    def _serve(self, text):
        self.close()
        shell = ("bash", "-e", "-c", text)  # it ignores the word `serve` that is put after this
        self.server = self.enter_context(serve_in_process(command=shell, cwd=self.folder, **self.variables))
        self.swapped[USUAL_ADDRESS] = f"127.0.0.1:{self.server.port}"

    def _run(self, text, shown):
        """The shell's variables come back after a NUL, so that the next block has them."""
        shell = ["bash", "-e", "-a", "-o", "pipefail", "-c", f"{text}\nprintf '\\0'; env -0"]
        errors = subprocess.PIPE if shown and shown.language == "json" else subprocess.STDOUT
        done = subprocess.run(
            shell, cwd=self.folder, env=self.variables, stdout=subprocess.PIPE, stderr=errors, text=True
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}{done.stderr or ''}"
        printed, *variables, _ = done.stdout.split("\0")
        self.variables = dict(each.split("=", 1) for each in variables)
        return printed
