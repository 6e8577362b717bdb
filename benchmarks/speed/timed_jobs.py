"""Times jobs on a model worker, with whichever checkout of coevo is on PYTHONPATH.

It reads JSON on standard input and writes JSON, so that one benchmark can compare two releases.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from model_ops import jobs

_AT_ONCE = 48


def main() -> None:
    plan = json.load(sys.stdin)
    job_type, reply_type = (getattr(jobs, name) for name in plan["types"])
    start_worker = import_module(plan["client"]).LocalWorker
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(start_worker(plan["worker"], Path(folder, "log"))) as worker,
        ThreadPoolExecutor(_AT_ONCE) as pool,
    ):

        def call(job: dict[str, Any]) -> dict[str, Any]:
            return worker.call(job_type.model_validate(job), reply_type).model_dump(mode="json")

        call(plan["warm_up"])
        started = time.perf_counter()
        replies = list(pool.map(call, plan["jobs"]))
        json.dump({"seconds": time.perf_counter() - started, "replies": replies}, sys.stdout)


if __name__ == "__main__":
    main()
