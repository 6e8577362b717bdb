"""What the graph and the operators work with. Test tasks are not among it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

from pydantic import Field

from archive.index import DesignIndex
from archive.ledger import Ledger
from archive.records import Attempt, Record
from archive.store import Store
from evaluators.arena import Arena
from harness_gen.answer_form import AnswerForm, learn_form
from harness_gen.checks.pasting import Pasting
from harness_gen.proposal import Proposer
from harness_gen.proposers.voice import Voice
from meta_agent.population import Population
from meta_agent.proposing import Proposals
from model_ops.checkpoints import Checkpoints
from model_ops.facts import ModelFacts
from model_ops.jobs import SftSettings


class Sampling(Record):
    """How a pairing is sampled on train for SFT."""

    max_tasks: int = Field(default=512, gt=0)
    retries: int = Field(default=6, ge=0)  # further samples of a task that it failed
    temperature: float = Field(default=1.5, gt=0, le=2)
    keep: float = Field(default=0.4, gt=0, le=1)  # the share of verified replies to train on


@dataclass
class Search:
    store: Store
    ledger: Ledger
    arena: Arena
    index: DesignIndex
    proposer: Proposer
    checkpoints: Checkpoints | None  # None for a hosted model, whose weights cannot change
    policy: ModelFacts
    operators: list[str]
    sampling: Sampling
    sft: SftSettings
    seed: int
    test_size: int  # to keep budget for; 0 if the run will not open the test
    adviser: Voice | None = None  # chooses checkpoints to try or merge
    side_by_side: int = 1  # proposals for one parent
    racing: bool = True  # or else every child runs the whole of dev
    patience: int | None = None  # attempts
    target_score: float | None = None
    protected: list[str] = field(default_factory=list)
    on_phase: Callable[[str], None] = lambda phase: None
    on_attempt: Callable[[Attempt], None] = lambda attempt: None
    on_confirmed: Callable[[Attempt], None] = lambda attempt: None

    def __post_init__(self) -> None:
        self.population = Population(self.store)
        self.standings = self.population.standings
        self.earlier = len(self.population.attempts)  # from before the run was continued
        self.proposals = Proposals(self.proposer, self.ledger)

    @cached_property
    def form(self) -> AnswerForm:
        return learn_form(self.arena.train)

    @cached_property
    def pasting(self) -> Pasting:
        return Pasting(self.arena.train)

    def random(self, purpose: str, number: int) -> Random:
        """Made anew for each decision, so that a continued run decides as it would have."""
        return Random(f"{self.seed}/{purpose}/{number}")

    def parents_of(self, attempt: Attempt) -> list[Attempt]:
        return [self.population.by_id[parent] for parent in attempt.parents]
