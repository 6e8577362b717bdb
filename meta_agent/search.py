"""What the graph and the operators work with. Test tasks are not among it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

from archive.index import DesignIndex
from archive.ledger import Ledger
from archive.records import Attempt
from archive.store import Store
from evaluators.arena import Arena
from harness_gen.answer_form import AnswerForm, learn_form
from harness_gen.checks.pasting import Pasting
from harness_gen.mining.demonstrations import Demonstration, from_solutions
from harness_gen.proposal import Proposer
from harness_gen.proposers.voice import Voice
from meta_agent.admission import Gate
from meta_agent.care import Care
from meta_agent.population import Population
from meta_agent.proposing import Proposals
from meta_agent.settings import Flywheel, RlSettings, Sampling
from meta_agent.task_writer import TaskWriter
from model_ops.checkpoints import Checkpoints
from model_ops.facts import ModelFacts
from model_ops.jobs import SftSettings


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
    care: Care = field(default_factory=Care)
    rl: RlSettings = field(default_factory=RlSettings)
    flywheel: Flywheel = field(default_factory=Flywheel)
    writer: TaskWriter | None = None  # of the flywheel's tasks, in place of the suite's generator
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

    @cached_property
    def solutions(self) -> list[Demonstration]:
        return from_solutions(self.arena)

    @property
    def trains(self) -> bool:
        return self.checkpoints is not None and "sft" in self.operators

    @property
    def gate(self) -> Gate:
        return Gate(self.sampling.trusted, self.arena.scores_state, self.care)

    def random(self, purpose: str, number: int) -> Random:
        """Made anew for each decision, so that a continued run decides as it would have."""
        return Random(f"{self.seed}/{purpose}/{number}")

    def parents_of(self, attempt: Attempt) -> list[Attempt]:
        return [self.population.by_id[parent] for parent in attempt.parents]
