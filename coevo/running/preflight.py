"""Tries every part of a started campaign, so that what will fail does so in the first minute."""

import re
import shutil
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import filterfalse, islice
from statistics import fmean
from typing import NamedTuple

from archive.clock import active_time
from archive.concurrency import in_background, wait_for
from archive.episodes import Task
from archive.errors import AttemptFailed, InputError, Stopped
from archive.records import Attempt, Harness, Record, Spend
from coevo.running.engine import Engine
from coevo.text import duration, one_line
from evaluators.arena import Trace
from evaluators.scoring.proof import ScorerProof, junk_warnings, prove_scorer
from harness_gen.briefs.fitting import USUAL_TOKENS, estimated_tokens
from harness_gen.checks.pasting import quoted_in
from meta_agent.budget import test_episodes
from meta_agent.loop.graph import AttemptGraph
from meta_agent.proposals.checks import SMOKE_TEST_TASKS
from meta_agent.search import Search
from meta_agent.width import USUAL_EPISODES, extra_episodes
from model_ops.jobs import Support

_ROOM_TO_THINK = 1024  # tokens
_STORE_ROOM = 200e6  # bytes
_LEAST_EPISODE_S = 0.03
_EXTREME = 0.03
_REPLY_TOKENS = 2000  # of a proposer
_TELLING_TASKS = 16  # On fewer, a weak seed often scores zero by chance.


class SeedTrial(Record):
    """Holds a seed's score on a few train tasks."""

    name: str
    n: int
    score: float | None


class Trial(Record):
    """Holds what a short trial of a campaign found, and what its budget should buy."""

    seeds: list[SeedTrial]
    estimate: Spend  # what the whole budget buys, if episodes cost what the seeds' do
    for_the_search: int  # how many of those episodes the seeds and the test leave
    priced: bool
    parallel: int = 1  # the most attempts that will be in flight
    proposal_usd: float | None = None  # roughly what one request to the proposer costs
    scorer: ScorerProof | None = None
    warnings: list[str]


def _try_keys(engine: Engine) -> list[str]:
    """Call each hosted model once. A proposer's failure is only a warning while another works."""
    campaign, failures = engine.campaign, []
    if campaign.policy.model:
        engine.policy.gateway.probe(campaign.policy.model)
    for settings, gateway in engine.services.gateways:
        if settings.model:
            gateway.probe(settings.model)
    models = engine.proposing.models if campaign.proposer.model else []
    for model in models:
        try:
            model.gateway.probe(model.name)
        except Stopped as error:
            failures.append(f"Proposer {model.name}: {error}")
            if len(failures) == len(models):
                raise Stopped(failures[-1], error.reason) from None
    return failures


def _try_unused_pinned_models(engine: Engine) -> None:
    """Call each pinned model that the trial did not, first for chat and then for embeddings."""
    for name, (chat, embeddings) in engine.services.pinned_gateways.items():
        if not (chat.rate_limiter.replies or embeddings.rate_limiter.replies):
            try:
                chat.probe(name)
            except Stopped as error:
                try:
                    embeddings.probe(name)
                except Stopped:
                    raise Stopped(f"models.{name}: {error}", error.reason) from None


def _context_warnings(engine: Engine) -> list[str]:
    facts, train = engine.policy.facts, engine.inputs.splits.train
    if facts.context_tokens is None:
        return [
            f'The context length of "{facts.name}" is not known. A prompt that it refuses scores '
            "zero, and some servers cut long ones without saying so."
        ]
    if over := sum(estimated_tokens(task.prompt) > facts.context_tokens for task in train):
        return [
            f"{over} of {len(train)} train requests seem longer than the model's context of "
            f"{facts.context_tokens:,} tokens. A harness that sends one whole scores zero on it."
        ]
    return []


def _disk_warnings(engine: Engine, search: Search) -> list[str]:
    needed, free = _STORE_ROOM, shutil.disk_usage(engine.run).free
    if search.checkpoints and search.trains:
        needed += search.checkpoints.disk_needed(search.sft, merges="merge" in search.operators)
    text = f"The run may need {needed / 1e9:.1f} GB of disk, and {free / 1e9:.1f} GB is free."
    return [text] if free < needed else []


def _folding_warnings(engine: Engine, search: Search) -> list[str]:
    """Warn if policy.command may load trained weights, which are written in fp32, in 16 bits."""
    command = " ".join(engine.campaign.policy.command)
    if not command or not search.trains or re.search(r"(float|fp?)32", command, re.IGNORECASE):
        return []
    return [
        "policy.command does not ask for float32. A server that loads trained weights in 16 bits "
        "rounds much of what they learned away, and an export would not. Add --dtype float32, or "
        "use policy.api_base, where adapters are loaded as they are."
    ]


def _check_trainable(search: Search, answer: Future[Support]) -> None:
    name = search.policy.name
    try:
        support = wait_for(answer, search.cancel.check)
    except AttemptFailed as error:
        support = Support(untrainable=str(error).rstrip("."), known_to_mergekit=False)
    if support.untrainable:
        raise InputError(
            f'"{name}" cannot be trained: {support.untrainable}. To evolve only the harness, set '
            'search.operators = ["mutate", "crossover"].'
        )
    assert search.checkpoints is not None
    search.checkpoints.check_training_fits(search.sft)


class _TriedSeed(NamedTuple):
    seed: SeedTrial
    hundred: Spend  # the cost of 100 episodes
    first: Trace
    well_formed: bool  # The scorer says that it understood most of the answers.


def _trial_tasks(train: list[Task], harness: Harness, count: int) -> list[Task]:
    """Return the first train tasks, skipping any that the harness holds as worked examples."""
    is_example = quoted_in(" ".join(harness.files.values()))
    return list(islice(filterfalse(is_example, train), count)) or train[:count]


@contextmanager
def _refusing(search: Search, seed: Attempt) -> Iterator[None]:
    """Record a seed's failure in the block, and raise InputError for it."""
    try:
        yield
    except AttemptFailed as error:
        graph = AttemptGraph(search, {})
        graph.fail(seed, error)
        seed = search.store.attempts[seed.id]
        graph.record(seed)  # This raises for one of the user's seeds, but not for an inherited one.
        raise graph.refusal_of(seed) from error


def _refuse_a_tight_limit(search: Search, seed: Attempt, traces: list[Trace]) -> None:
    """Refuse a seed whose token limit never lets a thinking model reach its answer."""
    calls = [call for trace in traces for call in trace.episode.model_calls]
    limit = max((call.request.get("max_tokens") or 0 for call in calls), default=0)
    never_ends = bool(calls) and all(call.finish_reason == "length" for call in calls)
    if search.policy.thinks and never_ends and limit < _ROOM_TO_THINK:
        raise InputError(
            f'The seed "{seed.hypothesis}" allows {limit} tokens a reply, and the model was cut '
            "off every time, since its thinking counts too. Raise the seed's max_tokens "
            "(MAX_TOKENS in a template) to a few thousand, or switch policy.thinking off."
        )


def _try_seed(engine: Engine, search: Search, seed: Attempt, tasks: int) -> _TriedSeed:
    """Run a seed on a few train tasks. The search reuses these episodes for its diagnosis."""
    runner, harness = engine.runner, search.store.harnesses[seed.child.harness]
    with _refusing(search, seed):
        search.checks.check(seed)
        started, trial = active_time(), _trial_tasks(search.arena.train, harness, tasks)
        traces = search.arena.run_train(seed.child, trial)
        search.checks.refuse_an_altered_seed(seed)
    _refuse_a_tight_limit(search, seed, traces)
    episodes = [trace.episode for trace in traces]
    # The first two waited for the model to load.
    timed = episodes[SMOKE_TEST_TASKS:] or episodes
    seconds = fmean(episode.seconds for episode in timed)
    if search.policy.hosted and len(timed) < runner.concurrency:
        seconds = max((active_time() - started) / runner.concurrency, _LEAST_EPISODE_S)
    cost = sum((episode.cost for episode in episodes), Spend()) * (100 / len(episodes))
    scores = [episode.score for episode in episodes if episode.score is not None]
    tried = SeedTrial(name=seed.hypothesis, n=len(scores), score=fmean(scores) if scores else None)
    understood = sum(bool(episode.read_as) and not episode.malformed for episode in episodes)
    hundred = cost.changed(episodes=100, seconds=100 * seconds)
    return _TriedSeed(tried, hundred, traces[0], well_formed=understood > len(episodes) / 2)


def _first_answer(trace: Trace) -> str:
    answer, feedback = one_line(trace.episode.answer, 80), one_line(trace.episode.feedback, 160)
    text = f'Its first answer was "{answer}".'
    return f'{text} The scorer said "{feedback}".' if feedback else text


def _score_warnings(tried: list[_TriedSeed]) -> list[str]:
    best, _, first, well_formed = max(tried, key=lambda trial: trial.seed.score or 0.0)
    start = f"The best seed scored {best.score or 0:.0%} on {best.n} train tasks."
    if (best.score or 0.0) < _EXTREME:
        if well_formed and best.n < _TELLING_TASKS:
            return []
        advice = "If that holds, check that its answers have the form the scorer wants."
        return [f"{start} {advice} {_first_answer(first)}"]
    if (best.score or 0.0) > 1 - _EXTREME:
        return [f"{start} If that holds, there is little to gain without harder tasks."]
    return []


def _proposal_cost(engine: Engine) -> Spend:
    """Estimate one request to the proposer's model, if it has one."""
    costs = (
        model.gateway.cost_of(USUAL_TOKENS, _REPLY_TOKENS) for model in engine.proposing.models
    )
    return next(costs, Spend())


def _one_attempt(engine: Engine, hundred: Spend, dev_size: int) -> Spend:
    return hundred * (min(USUAL_EPISODES, dev_size) / 100) + _proposal_cost(engine)


def try_campaign(engine: Engine, search: Search, most_tasks: int) -> Trial:
    """Raise InputError or Stopped for whatever would end the run, and warn of lesser problems."""
    engine.progress.phase("checking the setup on a few train tasks")
    if search.checkpoints:
        search.checkpoints.check_servable()
    trained = search.checkpoints if search.trains else None
    support = in_background(trained.support) if trained else None
    warnings = _try_keys(engine) + _context_warnings(engine) + _folding_warnings(engine, search)
    starts = [attempt for attempt in search.store.attempts.all() if not attempt.parents]
    seeds = [seed for seed in starts if not seed.origin] or starts[:1]  # All may be inherited.
    fixed_episodes = (
        test_episodes(search.test_size, search.trains) + len(seeds) * search.arena.dev_size
    )
    spare = search.ledger.left().get("episodes", 1e9) - fixed_episodes
    tasks = max(min(most_tasks, int(spare / len(seeds) / 4)), SMOKE_TEST_TASKS)
    tried = [_try_seed(engine, search, seed, tasks) for seed in seeds]
    _try_unused_pinned_models(engine)
    proof = prove_scorer(engine.runner.suite, search.arena.train)
    warnings += proof.warnings if proof else []
    warnings += junk_warnings(engine.runner.suite, search.arena.train)
    if support:
        _check_trainable(search, support)
    warnings += _disk_warnings(engine, search) + _score_warnings(tried)

    hundred = sum((trial.hundred for trial in tried), Spend()) * (1 / len(tried))
    prices = {unit: getattr(hundred, unit) for unit in search.ledger.caps}
    hundreds = min(
        (search.ledger.caps[unit] / price for unit, price in prices.items() if price), default=0.0
    )
    estimate = (hundred * hundreds).changed(episodes=round(100 * hundreds))
    least_to_search = 2 * search.arena.dev_size
    if search.trains and search.ledger.caps.keys() == {"seconds"}:
        # Of the test, only the baseline costs what the trial shows. A trained model is faster, and
        # the two mixed cells take only the time that is left.
        fixed_episodes, least_to_search = search.test_size + len(seeds) * search.arena.dev_size, 0
    if hundreds and estimate.episodes - fixed_episodes < least_to_search:
        warnings.append(
            f"The budget buys about {estimate.episodes:,} episodes, and the seeds and the test "
            f"take {fixed_episodes:,}, which leaves almost nothing to search with. Raise it."
        )
    return Trial(
        seeds=[trial.seed for trial in tried],
        estimate=estimate,
        for_the_search=max(estimate.episodes - fixed_episodes, 0),
        priced=engine.episodes_are_priced,
        parallel=search.width.widest(_one_attempt(engine, hundred, search.arena.dev_size)),
        proposal_usd=_proposal_cost(engine).usd or None,
        scorer=proof,
        warnings=warnings,
    )


def _scorer_text(proof: ScorerProof) -> str:
    other = proof.another_answer
    another = "" if other is None else f", another task's answer {other:.0%},"
    return (
        f"On {proof.n} train tasks, the reference scores {proof.reference:.0%}{another} and an "
        f"echo of the request {proof.echo:.0%}."
    )


def _seed_text(seed: SeedTrial) -> str:
    return (
        f'"{seed.name}" scored {seed.score or 0:.0%} in a quick trial on {seed.n} train tasks. '
        "Its score on dev may be quite different."
    )


def _budget_text(trial: Trial) -> str:
    whole = trial.estimate
    dollars = f"${whole.usd:,.2f}" if trial.priced else "price unknown"
    return (
        f"At the trial's cost per episode, the budget pays for about {whole.episodes:,} episodes "
        f"({whole.tokens:,} tokens, {dollars}, {duration(whole.seconds)}).\n"
        f"Scoring the seeds and running the test leave {trial.for_the_search:,} of them for the "
        "search. Writing edits and training are not counted."
    )


def _width_text(trial: Trial) -> str:
    text = "One attempt runs at a time. To overlap them, set search.parallel."
    if trial.parallel > 1:
        text = (
            f"Up to {trial.parallel} attempts run at once, so the budget is spent up to "
            f"{trial.parallel} times as fast. They cannot build on each other, so the same score "
            f"takes roughly {extra_episodes(trial.parallel):.0%} more episodes and proposals.\n"
            "search.parallel = 1 spends the least, and gives the same run for the same seed."
        )
    if trial.proposal_usd:
        text += f"\nOne request to the proposer costs about ${trial.proposal_usd:,.2f}."
    return text


def trial_facts(trial: Trial) -> list[tuple[str, str]]:
    """Return the labelled lines that describe a trial."""
    facts = [("Scorer", _scorer_text(trial.scorer))] if trial.scorer else []
    facts += [("Seed", _seed_text(seed)) for seed in trial.seeds]
    if trial.estimate.episodes:
        facts.append(("Budget", _budget_text(trial)))
    facts.append(("Width", _width_text(trial)))
    return facts + [("Warning", warning) for warning in trial.warnings]
