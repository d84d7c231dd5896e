"""What each release offered and stored, in a folder named after its commit. Nothing in those folders is ever edited."""

import json
from pathlib import Path

FIRST, SECOND = (Path(__file__).with_name(commit) for commit in ("b0e4114", "6c3a555"))


def answers_of(release, name):
    rows = map(json.loads, (release / "answers.jsonl").read_text().splitlines())
    return [row for row in rows if row["answer"]["model"]["name"] == name]
