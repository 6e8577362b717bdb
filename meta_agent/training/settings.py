"""The settings of the operators that sample train tasks, or make new ones."""

from typing import Annotated

from pydantic import Field

from archive.records import Record, ReplySource, Verifier
from evaluators.settings import Count, OneOrMore, Positive

Temperature = Annotated[float, Field(gt=0, le=2)]


class SamplingSettings(Record):
    """The keys of [sft] that control where rows come from."""

    # None allows every source that the campaign has.
    sources: Annotated[list[ReplySource], OneOrMore, Field(min_length=1)] | None = None
    max_tasks: int = Field(default=4096, gt=0)
    retries: int = Field(default=6, ge=0)  # further rollouts of a task that it failed
    temperature: Temperature = 1.5
    keep: float = Field(default=0.4, gt=0, le=1)  # the least share of own replies to train on
    trusted: Annotated[list[Verifier], OneOrMore] = ["program", "server", "judge"]


class RlSettings(Record):
    steps: Count = 4
    tasks: Count = 12
    samples: Annotated[int, Field(ge=2)] = 6
    temperature: Temperature = 1.0
    learning_rate: Positive | None = None


class FlywheelSettings(Record):
    tasks: Count = 48
    review: bool = False
