"""Assembles the search from what a campaign gives it. The test tasks are not among that."""

from collections.abc import Callable
from dataclasses import dataclass, field

from archive.concurrency import CancelToken
from archive.index import DesignIndex
from archive.ledger import Ledger
from archive.records import Attempt, Harness, Pairing, ReplySource
from archive.store import Store
from evaluators.arena import Arena
from evaluators.racing.race import RaceRules
from harness_gen.assignment import Proposer
from harness_gen.briefs.brief import Aims
from harness_gen.proposers.model import ProposerModel
from meta_agent.budget import Budget
from meta_agent.proposals.briefing import Briefer
from meta_agent.proposals.checks import ChildChecks
from meta_agent.proposals.diagnosing import Diagnoser
from meta_agent.proposals.writing import ProposalWriter
from meta_agent.racing.confirmation import Confirmer
from meta_agent.racing.costs import CostRules
from meta_agent.racing.racer import Racer
from meta_agent.racing.relatives import Relatives
from meta_agent.selection.population import Population
from meta_agent.training.care import Care
from meta_agent.training.pacing import Pacing
from meta_agent.training.references import has_a_reference
from meta_agent.training.rollouts import TaskOrder, most_informative_first
from meta_agent.training.settings import FlywheelSettings, RlSettings, SamplingSettings
from meta_agent.training.task_writer import TaskWriter
from meta_agent.training.teacher import Teacher
from meta_agent.width import Parallelism, Width
from model_ops.checkpoints.facts import ModelFacts
from model_ops.checkpoints.manager import Checkpoints
from model_ops.jobs import SftSettings


@dataclass(frozen=True)
class Heuristics:
    """The choices that benchmarks/ablation.py measures. A campaign always uses the defaults."""

    race: RaceRules = field(default_factory=RaceRules)
    top_parent_share: float = 0.9  # once its edits have stalled; the others are drawn from all
    greed: float = 2.0  # An operator's chance follows its yield to this power.
    order_sft_tasks: TaskOrder = most_informative_first
    confirm_early: bool = True
    pools_races: bool = True  # whether earlier races of the same edit count


@dataclass
class Search:
    """Only the loop and the table of operators see all of this. Each part gets what it uses."""

    store: Store
    ledger: Ledger
    cancel: CancelToken
    arena: Arena
    index: DesignIndex
    proposer: Proposer
    checkpoints: Checkpoints | None  # None for a hosted model, whose weights cannot change
    policy: ModelFacts
    operators: list[str]
    sampling: SamplingSettings
    sft: SftSettings
    seed: int
    test_size: int  # to keep budget for; 0 if the run will not open the test
    care: Care = field(default_factory=Care)
    rl: RlSettings = field(default_factory=RlSettings)
    flywheel: FlywheelSettings = field(default_factory=FlywheelSettings)
    task_writer: TaskWriter | None = None  # for the flywheel, in place of the suite's generator
    teacher: Teacher | None = None
    shows_labels: bool = False  # whether harnesses may see train's reference answers
    adviser: ProposerModel | None = None  # chooses checkpoints to try or merge
    parallelism: Parallelism = field(default_factory=Parallelism)
    aims: Aims = field(default_factory=Aims)
    racing: bool = True  # or else every child runs the whole of dev
    patience: int | None = None  # attempts
    target_score: float | None = None
    protected: list[str] = field(default_factory=list)
    heuristics: Heuristics = field(default_factory=Heuristics)
    on_phase: Callable[[str], None] = lambda phase: None  # a long stage, such as training
    on_step: Callable[[str], None] = lambda step: None  # a routine part of an attempt
    on_attempt: Callable[[Attempt], None] = lambda attempt: None
    on_idle: Callable[[], None] = lambda: None  # called often, on the thread that runs the search
    on_confirmed: Callable[[Attempt], None] = lambda attempt: None

    def __post_init__(self) -> None:
        population, arena = Population(self.store), self.arena
        self.population = population
        self.trains = self.checkpoints is not None and "sft" in self.operators
        self.sources = self._sources()
        # Rounds are paced if they can use references. Otherwise the bandit chooses them.
        paced = self.trains and "reference" in self.sources
        sizes = arena.dev_size, len(arena.train)
        self.pacing = Pacing(population, self.ledger, *sizes) if paced else None
        if paced and "mutate" in self.operators:
            self.operators = [*self.operators, "adapt"]
        if self.parallelism.may_overlap and "mutate" in self.operators:
            self.operators = [*self.operators, "join"]
        self.width = Width(self.parallelism, population, self.ledger, arena)
        self.budget = Budget(self.ledger, arena, population, self.test_size, self.trains)
        self._assemble_racing()
        self._assemble_proposing()

    def _assemble_racing(self) -> None:
        population, arena = self.population, self.arena
        self.costs = CostRules(population, arena, self.aims)
        relatives, rules = (
            Relatives(population, arena, self.heuristics.pools_races),
            self.heuristics.race if self.racing else None,
        )
        self.racer = Racer(population, arena, self.budget, self.costs, relatives, rules, self.seed)
        self.confirmer = Confirmer(self.racer, self.on_phase, self.on_confirmed)

    def _assemble_proposing(self) -> None:
        population, arena = self.population, self.arena
        self.diagnoser = Diagnoser(population, arena, not self.proposer.writes_code, self.pacing)
        self.briefer = Briefer(
            population=population,
            arena=arena,
            index=self.index,
            ledger=self.ledger,
            diagnoser=self.diagnoser,
            policy=self.policy,
            protected=self.protected,
            aims=self.aims,
            pacing=self.pacing,
        )
        self.checks = ChildChecks(population, arena, self.diagnoser, self.policy, self.protected)
        self.proposals = ProposalWriter(
            self.proposer, self.briefer, population, self.seed, self.parallelism.may_overlap
        )

    def _sources(self) -> set[ReplySource]:
        """Return the sources of training rows that are allowed, and that have any to give."""
        usual: list[ReplySource] = ["own", "teacher"]
        allowed = set(self.sampling.sources or usual)
        if self.sampling.sources is None and self.shows_labels:
            allowed.add("reference")
        if not any(has_a_reference(self.arena, task) for task in self.arena.train):
            allowed.discard("reference")
        return allowed

    def add_seeds(self, seeds: dict[str, Harness], checkpoint: str) -> None:
        """Queue each named seed harness for scoring, unless it has been scored already."""
        known = {attempt.pairing: attempt for attempt in self.population.attempts}
        for name, harness in seeds.items():
            pairing = Pairing(harness=self.store.add_harness(harness), checkpoint=checkpoint)
            if pairing not in known:
                known[pairing] = self.store.next_attempt(
                    operator="seed", pairing=pairing, hypothesis=name
                )
            elif known[pairing].outcome in ("invalid", "failed") and not known[pairing].parents:
                self.arena.forget(pairing)  # The user may have installed what it lacked.
                self.store.save(known[pairing].changed(outcome="unfinished", detail=""))
