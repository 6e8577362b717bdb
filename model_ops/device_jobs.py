"""Defines the job that asks a model worker about its device, and finds any job by its name."""

from archive.records import Precision, Record
from model_ops import jobs


class MeasureMemory(Record):
    """Asks how much memory the worker's device has."""


class DeviceMemory(Record):
    device: str  # cpu, cuda or mps
    free: int  # bytes
    total: int
    usual_precision: Precision  # that of weights which name none


def job_type(name: str) -> type[Record]:
    return MeasureMemory if name == MeasureMemory.__name__ else getattr(jobs, name)
