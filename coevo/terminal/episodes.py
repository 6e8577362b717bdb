"""The text of `show` for episodes."""

import textwrap

from archive.episodes import Episode
from coevo.inspection.reader import Reader
from coevo.inspection.transcript import Entry, as_text, decision, entries, metric_values
from coevo.reporting import wording
from coevo.terminal.output import table
from coevo.text import fact_lines, one_line

_NAME, _ANSWER = 12, 40


def episodes_text(run: Reader, episodes: list[Episode]) -> str:
    rows = [["episode", "result", "tokens", "answer", "task"]]
    rows += [
        [e.id[:8], decision(e), f"{e.tokens:,}", one_line(e.answer, _ANSWER), run.task(e).prompt]
        for e in episodes
    ]
    return table(rows, figures=range(2, 3))


def _entry_text(entry: Entry) -> str:
    if entry.kind == "call":
        return f"\n== {entry.title}: {entry.text}"
    return f"-- {entry.title}\n{textwrap.indent(entry.text, '   ')}".rstrip()


def transcript_text(run: Reader, episode: Episode) -> str:
    task, pairing = run.task(episode), episode.pairing
    facts = [
        ("Episode", f"{episode.id}, on {episode.split}: {decision(episode)}"),
        ("Pairing", f"harness {pairing.harness}, checkpoint {pairing.checkpoint}"),
        ("Task", task.prompt),
        ("Environment", wording.setting(task, episode)),
        ("Reference", task.answer),
        ("Answer", episode.answer or "(empty)"),
        ("Read as", episode.read_as if episode.read_as != episode.answer else ""),
        ("Scorer" if episode.outcome == "answered" else "Error", episode.feedback),
        ("Metrics", ", ".join(f"{n} {value:.3g}" for n, value in metric_values(episode).items())),
        ("Cost", wording.episode_cost(episode)),
    ]
    about = fact_lines([(name, text) for name, text in facts if text], _NAME)
    inputs = [Entry("sent", name, as_text(value)) for name, value in task.inputs.items()]
    given = [Entry("call", "Inputs", "what the harness had beside the request"), *inputs]
    return "\n".join([about, *map(_entry_text, entries(run, episode) + given * bool(inputs))])
