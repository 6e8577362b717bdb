"""Defines the Ray actor that keeps a model worker on a node, with the files sent to it."""

import shutil
from pathlib import Path
from typing import Any

from model_ops import jobs
from model_ops.cluster import parcels
from model_ops.cluster.connection import node_scratch
from model_ops.jobs import RequestRefused
from model_ops.process.worker import LocalWorker, WorkerError

OUT = "building/out"


class WorkerNode:
    def __init__(self, module: str) -> None:
        self._folder = node_scratch()
        self._worker = LocalWorker(module, self._folder / "workers.log")

    def ready(self) -> str:
        self._worker.start()
        return str(self._folder)

    def write(self, key: str, name: str, offset: int, data: bytes) -> None:
        parcels.write_piece(self._folder / key, name, offset, data)

    def seal(self, key: str, dropped: list[str]) -> bool:
        """Remove the dropped folders, and return whether the new one arrived intact."""
        for old in dropped:
            shutil.rmtree(self._folder / old, ignore_errors=True)
        return parcels.arrived(self._folder / key, key)

    def run(self, name: str, body: dict[str, Any]) -> tuple[str, Any]:
        if "out" in body:
            self.clear()
            Path(body["out"]).parent.mkdir()
        try:
            job = getattr(jobs, name).model_validate(body)
            return "ok", self._worker.start().submit(job).result()
        except (RequestRefused, WorkerError) as error:
            return "refused" if isinstance(error, RequestRefused) else "error", str(error)

    def made(self) -> tuple[str, parcels.Listing]:
        """Return the hash and the file listing of the last job's output."""
        return parcels.parcel_id(self._folder / OUT), parcels.listing(self._folder / OUT)

    def read(self, name: str, offset: int) -> bytes:
        return parcels.read_piece(self._folder / OUT, name, offset)

    def clear(self) -> None:
        shutil.rmtree((self._folder / OUT).parent, ignore_errors=True)

    def close(self) -> None:
        self._worker.close()
        shutil.rmtree(self._folder, ignore_errors=True)
