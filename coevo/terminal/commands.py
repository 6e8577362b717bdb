"""Defines the commands that only read a run. Each works while the campaign is running."""

import contextlib
import json
import secrets
import sys
from pathlib import Path
from typing import Annotated

import typer

from archive.errors import InputError
from archive.store import leader
from coevo.inspection import graph_files, listing
from coevo.inspection.difference import difference
from coevo.inspection.family import family
from coevo.inspection.json_views import attempt_json, episode_json
from coevo.inspection.reader import Reader, split_named
from coevo.inspection.status import status as status_of
from coevo.reporting import wording
from coevo.reporting.fields import summarise
from coevo.running.signals import stopping_on_signals
from coevo.terminal import output
from coevo.terminal.attempts import (
    attempt_text,
    attempts_text,
    dialogue_text,
    difference_text,
    matches_text,
)
from coevo.terminal.episodes import episodes_text, transcript_text
from coevo.terminal.report import report_text, status_text
from coevo.terminal.tree import tree_text

app = typer.Typer()
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_ID = "An id, a prefix of one, `best` or `baseline`."
_DIFF_COLOURS = output.by_prefix(cyan=("@@", "+++", "---"), green="+", red="-")
_FACT_COLOURS = output.by_prefix(
    green=("Verdict: gain", "*"), red="Verdict: regr", yellow="Warning"
)


def _format(asked: str, as_json: bool, *known: str) -> str:
    """Combine --format and --json into one format. The first of `known` is the default."""
    if as_json and asked != known[0]:
        raise InputError("Give either --json or --format, not both.")
    return "json" if as_json else listing.one_of("format", asked, [*known, "json"])


def _show_attempts(run: Reader, text: str) -> None:
    if run.judged_by:
        text += f"\n{wording.judged(run.judged_by)}"
    output.show(text, _FACT_COLOURS)


def _best(run: Reader) -> str | None:
    best = leader(run.attempts())
    return best.id if best else None


@app.command()
def status(folder: RunFolder, as_json: AsJson = False) -> None:
    """Say where a run stands: its phase, best score, budget and latest attempts."""
    current = status_of(Reader(folder))
    if as_json:
        output.show_json(current)
    else:
        output.show(status_text(current), _FACT_COLOURS)


@app.command()
def ls(
    folder: RunFolder,
    sort: Annotated[
        str, typer.Option(metavar="ORDER", help=f"One of: {', '.join(listing.SORTS)}.")
    ] = "oldest",
    operator: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="List only this operator. Repeat it for several."),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="List only this outcome. Repeat it for several."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="List only the first N.")
    ] = None,
    format: Annotated[str, typer.Option(metavar="NAME", help="text or csv.")] = "text",
    as_json: AsJson = False,
) -> None:
    """List the attempts (the edits, training rounds and so on). The best one has a star."""
    run, format = Reader(folder), _format(format, as_json, "text", "csv")
    attempts = listing.select(run.attempts(), sort, operator or (), outcome or ())[:limit]
    if format == "json":
        judge = run.judged_by
        output.show_json([summarise(attempt, judge) for attempt in attempts])
    elif format == "csv":
        output.write(listing.as_csv(attempts, run.judged_by).removesuffix("\n"))
    else:
        _show_attempts(run, attempts_text(attempts, _best(run)))


def _show_episode(run: Reader, name: str, as_json: bool) -> None:
    episode = run.episode(name)
    if as_json:
        output.show_json(episode_json(run, episode, steps=True))
    else:
        output.show(transcript_text(run, episode), output.by_prefix(cyan="== ", blue="-- "))


@app.command()
def show(
    folder: RunFolder,
    name: Annotated[str, typer.Argument(metavar="[ID]", help=_ID)] = "best",
    dialogue: Annotated[
        bool, typer.Option("--dialogue", help="Print what the proposer was sent, and its replies.")
    ] = False,
    episodes: Annotated[
        str | None,
        typer.Option(
            metavar="SPLIT", help="List its episodes (runs on one task) on train, dev or test."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show an attempt's hypothesis, scores, cost and changes, or an episode's transcript."""
    run = Reader(folder)
    if run.names_an_episode(name):
        return _show_episode(run, name, as_json)
    attempt = run.attempt(name)
    if episodes and as_json:
        listed = run.episodes(attempt.id, episodes)
        output.show_json([episode_json(run, episode) for episode in listed])
    elif episodes:
        output.show(episodes_text(run, run.episodes(attempt.id, episodes)))
    elif as_json:
        output.show_json(attempt_json(run, attempt))
    elif dialogue:
        output.show(dialogue_text(run.dialogue(attempt.id)), output.by_prefix(cyan="======== "))
    else:
        output.show(attempt_text(run, attempt), _DIFF_COLOURS)
    return None


@app.command()
def diff(
    folder: RunFolder,
    first: Annotated[str | None, typer.Argument(metavar="[FROM]", help=_ID)] = None,
    second: Annotated[str | None, typer.Argument(metavar="[TO]", help=_ID)] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, dev or test.")] = "dev",
    as_json: AsJson = False,
) -> None:
    """Compare two harnesses, and list the tasks whose result flipped.

    With one id, that attempt is compared with its first parent. With none, the best attempt is
    compared with the baseline.
    """
    run = Reader(folder)
    before, after = run.attempt(first or "baseline"), run.attempt(second or first or "best")
    if first and not second:
        if not after.parents:
            raise InputError(f"{after.id} is a seed, and has no parent. Give a second id.")
        before = run.attempt(after.parents[0])
    compared = difference(run, before, after, split_named(split))
    if as_json:
        output.show_json(compared)
    else:
        output.show(difference_text(compared), _DIFF_COLOURS)


@app.command()
def lineage(
    folder: RunFolder,
    of: Annotated[
        str, typer.Option(metavar="KIND", help="attempts, harnesses or checkpoints.")
    ] = "attempts",
    format: Annotated[str, typer.Option(metavar="NAME", help="text, graphml or dot.")] = "text",
    as_json: AsJson = False,
) -> None:
    """Draw the family tree of the attempts, and highlight the path to the best one."""
    writers = {"text": tree_text, "graphml": graph_files.as_graphml, "dot": graph_files.as_dot}
    format, members = _format(format, as_json, *writers), family(Reader(folder), of)
    if format == "json":
        output.show_json(members)
    else:
        output.show(writers[format](members), output.by_prefix(green=("●", "★")))


@app.command()
def search(
    folder: RunFolder,
    words: Annotated[
        list[str], typer.Argument(metavar="WORDS", help="What to look for, in plain words.")
    ],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Find attempts by an id, or by what they did or set out to fix, and say why each matched."""
    from coevo.inspection.finding import Finder

    run = Reader(folder)
    with contextlib.closing(Finder()) as finder:
        matches = finder.find(run, " ".join(words), limit)
    if as_json:
        output.show_json(matches)
    else:
        _show_attempts(run, matches_text(matches, _best(run)))


@app.command()
def report(
    folder: RunFolder,
    format: Annotated[str, typer.Option(metavar="NAME", help="text, md or html.")] = "text",
    as_json: AsJson = False,
) -> None:
    """Say whether the agent got better, and what that cost."""
    run, format = Reader(folder), _format(format, as_json, "text", "md", "html")
    if format == "json":
        output.show_json(run.report())
    elif format == "text":
        output.show(report_text(run.report()), _FACT_COLOURS)
    elif format == "md":
        from coevo.viewer.markdown import report_markdown

        output.write(report_markdown(run).removesuffix("\n"))
    else:
        from coevo.viewer.documents import report_html

        output.write(report_html(run))


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")],
    as_json: AsJson = False,
) -> None:
    """Put runs side by side. Runs that share the first run's test are compared task by task."""
    from coevo.inspection.compare import compare, comparison_text

    entries = compare([Reader(folder) for folder in folders])
    if as_json:
        output.show_json(entries)
    else:
        output.show(comparison_text(entries))


@app.command()
def view(
    folder: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run folder, or a folder of run folders.")
    ],
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default: 8720, or a free port."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve a read-only web app for a run, or to compare several. Open the printed address."""
    from coevo.viewer.server import HOST, serving

    token = secrets.token_hex(24)
    with (
        contextlib.suppress(KeyboardInterrupt),
        stopping_on_signals(),
        serving(folder, port, token) as server,
    ):
        url = f"http://{HOST}:{server.port}/?token={token}"
        output.write(json.dumps({"url": url, "token": token}) if as_json else url)
        print("Open that address. Ctrl-C stops the viewer, but not the run.", file=sys.stderr)
        server.serve_forever()
