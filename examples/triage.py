"""Send answered images on, and the rest to a person: python examples/triage.py INBOX OUTBOX [URL]"""

import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from demur.client import Client, Prediction


def triage(inbox: Path, outbox: Path, url: str = "http://127.0.0.1:8000") -> None:
    files = sorted(path for path in inbox.iterdir() if path.is_file() and not path.name.startswith("."))
    with Client(url) as client:
        results = client.predict_many(files)
    for file, result in zip(files, results, strict=True):
        # An error is no answer either, so it goes to review.
        if isinstance(result, Prediction) and not result.abstain:
            folder = outbox / "answered" / quote(result.label, safe=" ")
        else:
            folder = outbox / "review"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, folder)
        print(f"{file.name} -> {folder}")


if __name__ == "__main__":
    triage(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
