"""Formats the output of `show` for episodes."""

import textwrap

from archive.episodes import Episode
from coevo.inspection.reader import Reader
from coevo.inspection.transcript import Entry, as_text, decision, entries, metric_values
from coevo.reporting import wording
from coevo.terminal.output import table
from coevo.text import fact_lines, one_line

_LABEL_WIDTH, _ANSWER_WIDTH = 12, 40


def episodes_text(run: Reader, episodes: list[Episode]) -> str:
    rows = [["episode", "result", "tokens", "answer", "task"]]
    rows += [
        [
            episode.id[:8],
            decision(episode),
            f"{episode.tokens:,}",
            one_line(episode.answer, _ANSWER_WIDTH),
            run.task(episode).prompt,
        ]
        for episode in episodes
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
    about = fact_lines([(name, text) for name, text in facts if text], _LABEL_WIDTH)
    transcript = list(entries(run, episode))
    if task.inputs:
        transcript.append(Entry("call", "Inputs", "what the harness was given with the request"))
        transcript += [Entry("sent", name, as_text(value)) for name, value in task.inputs.items()]
    return "\n".join([about, *map(_entry_text, transcript)])
