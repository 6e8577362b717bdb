"""HomeBench's published test: draws a sample of it, and then scores a tested run on that sample.

The run's one opening covers the random rows and all of the VM rows. `score` gives each apart, and
takes the winner's supports away in a copy of the run. `larger` scores the campaign's first seed
with a larger model on the same rows. Nothing that they find chooses anything.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

from archive.episodes import Episode, ModelCall, Task
from archive.records import Pairing
from coevo.inspection.reader import Reader
from coevo.running.engine import Engine, start_engine
from coevo.running.inputs import read_inputs
from coevo.running.seeds import read_seeds
from coevo.settings.campaign import Campaign, load_campaign
from coevo.settings.proposer import ProposerSettings
from coevo.settings.stored import stored_campaign
from evaluators.data.examples import ExamplePool
from evaluators.stats import score_interval
from evaluators.suite import Toolbox

_RANDOM_ROWS, _CHUNK = 1000, 48
_LARGER_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
Samples = dict[str, list[Task]]


def draw(published: Path, sample: Path) -> None:
    rows = [json.loads(line) for line in published.read_text(encoding="utf-8").splitlines()]
    drawn = Random(0).sample(range(len(rows)), _RANDOM_ROWS)
    rest = [
        at
        for at, row in enumerate(rows)
        if row["type"].startswith("multi") and row["type"].endswith("normal") and at not in drawn
    ]
    lines = (json.dumps(rows[at]) + "\n" for at in drawn + rest)
    sample.write_text("".join(lines), encoding="utf-8")


def _samples(campaign: Campaign) -> Samples:
    inputs = read_inputs(campaign)
    grouped = {task.id: task for task in inputs.splits.test}
    rows = [grouped[task.id] for task in inputs.suite.read(campaign.suite.test[0])]
    valid_multiple = [task for task in rows if task.subset == "VM"]
    return {
        "random": rows[:_RANDOM_ROWS],
        "VM": Random(0).sample(valid_multiple, len(valid_multiple)),
    }


def _print_row(name: str, episodes: list[Episode], samples: Samples) -> None:
    by_task, cells = {episode.task: episode for episode in episodes}, [name]
    for tasks in samples.values():
        ran = [by_task[task.id] for task in tasks]
        score = score_interval([e.score for e in ran], [task.group for task in tasks])
        hits, total = map(sum, zip(*(episode.metrics["f1"] for episode in ran), strict=True))
        cells += [
            f"{100 * score.value:.1f} ({100 * score.low:.1f} to {100 * score.high:.1f})",
            f"{100 * hits / total:.1f}",
            f"{sum(bool(e.model_calls) for e in ran)} of {len(ran)}",
        ]
    print(f"| {' | '.join(cells)} |", flush=True)


@contextmanager
def _engine(campaign: Campaign, copy_of: Path | None) -> Iterator[Engine]:
    inputs = read_inputs(campaign)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(copy_of, f"{scratch}/run") if copy_of else scratch)
        with start_engine(campaign, inputs, [], folder, False, testing=bool(copy_of)) as engine:
            engine.runner.ledger.caps = {}
            yield engine


def _without_supports(run: Reader, campaign: Campaign, samples: Samples) -> None:
    def blank(checkpoint, request):
        return ModelCall(request=request.model_dump(exclude_none=True))

    with _engine(campaign, run.path) as engine:
        runner, winner, test = engine.runner, run.attempt().child, engine.inputs.splits.test

        def variant(name, gateway=runner.player.gateway, **changes):
            # Episodes are cached by the suite's version, so each condition gets one of its own.
            suite = runner.suite.changed(version=f"{runner.suite.version}/{name}", **changes)
            return replace(
                runner, suite=suite, player=replace(runner.player, suite=suite, gateway=gateway)
            )

        for name, changed in {
            "replies blanked": variant("blanked", SimpleNamespace(complete=blank)),
            "no examples": replace(runner, examples=ExamplePool([], engine.embed)),
            "tools off": variant("no tools", tools=lambda task: Toolbox()),
        }.items():
            _print_row(f"the winner, {name}", changed.run(winner, test, "test"), samples)


def _print_heading(samples: Samples) -> None:
    heading = (f"{name}: success | F1 | called the model" for name in samples)
    print(f"| | {' | '.join(heading)} |")


def larger(file: Path, minutes: float) -> None:
    """On the first rows of each sample, which are in random order, for as long as time allows."""
    campaign = load_campaign(file)
    samples, (harness, *_) = (
        _samples(campaign),
        read_seeds(campaign, read_inputs(campaign)).values(),
    )
    campaign = campaign.changed(
        policy=campaign.policy.changed(checkpoint=_LARGER_MODEL), proposer=ProposerSettings()
    )
    with _engine(campaign, None) as engine:
        stored = engine.runner.store.add_harness(harness)
        seed, reached, episodes = Pairing(harness=stored, checkpoint=engine.policy.start.id), {}, []
        started = time.monotonic()
        for share, name in ((0.5, "VM"), (1.0, "random")):
            deadline, tasks, reached[name] = started + 60 * minutes * share, samples[name], []
            while time.monotonic() < deadline and (more := tasks[len(reached[name]) :][:_CHUNK]):
                episodes += engine.runner.run(seed, list({t.id: t for t in more}.values()), "test")
                reached[name] += more
    _print_heading(samples)
    _print_row(_LARGER_MODEL, episodes, {name: reached[name] for name in samples})


def score(folder: Path) -> None:
    run = Reader(folder)
    if run.report().test is None:
        raise SystemExit(f"{folder} has not been tested. Use `coevo test` first.")
    campaign = stored_campaign(run.setup, folder)
    samples = _samples(campaign)
    _print_heading(samples)
    for role in ("baseline", "best"):
        _print_row(role, run.episodes(role, "test"), samples)
    _without_supports(run, campaign, samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    drawing, scoring, comparing = map(commands.add_parser, ("draw", "score", "larger"))
    drawing.add_argument("published", type=Path, help="test_data.jsonl")
    drawing.add_argument("sample", type=Path, help="the file to write")
    drawing.set_defaults(job=draw)
    scoring.add_argument("folder", type=Path, metavar="run")
    scoring.set_defaults(job=score)
    comparing.add_argument("file", type=Path, metavar="campaign")
    comparing.add_argument("--minutes", type=float, default=20)
    comparing.set_defaults(job=larger)
    options = vars(parser.parse_args())
    options.pop("job")(**options)


if __name__ == "__main__":
    main()
