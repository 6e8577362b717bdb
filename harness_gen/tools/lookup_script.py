"""Looks something up in coevo's archive, while coevo waits for this attempt's proposal.

    python3 lookup.py search_archive query="vote among several answers"

The brief lists the look-ups. This file is copied beside it, and needs only the standard library.
"""

import json
import sys
import time
import uuid
from pathlib import Path

FOLDER = "lookups"
_PATIENCE_S = 120


def main() -> None:
    if len(sys.argv) < 2 or not all("=" in word for word in sys.argv[2:]):
        sys.exit("Usage: lookup.py NAME [ARGUMENT=VALUE ...]. The brief lists the names.")
    arguments = dict(word.split("=", 1) for word in sys.argv[2:])
    draft = Path(__file__).resolve().parent / FOLDER / uuid.uuid4().hex
    draft.write_text(f"{sys.argv[1]}\n{json.dumps(arguments)}", encoding="utf-8")
    request = draft.rename(draft.with_suffix(".request"))
    answer, deadline = draft.with_suffix(".answer"), time.monotonic() + _PATIENCE_S
    while not answer.exists():
        if time.monotonic() > deadline:
            request.unlink(missing_ok=True)
            sys.exit("There was no answer. The campaign may have stopped.")
        time.sleep(0.02)
    sys.stdout.buffer.write(answer.read_bytes() + b"\n")
    answer.unlink()


if __name__ == "__main__":
    main()
