"""Kills campaigns, fails their calls, and runs one for 50,000 episodes."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.faults.kills import Tally, kill_hosted, kill_local
from benchmarks.faults.outages import FAILING, with_failures
from benchmarks.faults.soak import soak

PARTS = ("kills", "outages", "soak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--hosted-kills", type=int, default=85)
    parser.add_argument("--local-kills", type=int, default=15)
    parser.add_argument("--episodes", type=int, default=50_000)
    arguments, folder, tally = parser.parse_args(), Path(tempfile.mkdtemp()), Tally()
    print(f"The runs are kept in {folder}.", file=sys.stderr)
    if "kills" in arguments.only:
        kill_local(folder, arguments.local_kills, tally)
        kill_hosted(folder, arguments.hosted_kills, tally)
        print(tally, flush=True)
    if "outages" in arguments.only:
        print(f"With {FAILING:.0%} failing:", found := with_failures(folder), flush=True)
        tally.expect(not found.differing and not found.unbilled, "failures changed the run")
    if "soak" in arguments.only:
        soak(folder, arguments.episodes)
    sys.exit("; ".join(tally.faults) or None)


if __name__ == "__main__":
    main()
