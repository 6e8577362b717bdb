"""The `coevo` command."""

import io
import json
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import coevo
from coevo.render import attempt_text, attempts_text, dialogue_text, judged_text, report_text
from coevo.report import summarise
from coevo.text import printable

app = typer.Typer(
    help="Evolve an LLM agent's harness and weights together, and test the gain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write, or to continue.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print(text: str) -> None:
    print(printable(text))


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def _continuable() -> Iterator[None]:
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup
    for number in (signal.SIGINT, signal.SIGTERM, *hangup):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise coevo.Stopped("Interrupted.") from None


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    seed: Annotated[int | None, typer.Option(min=0, help="Draws the tasks and the search.")] = None,
) -> None:
    """Run a whole small campaign on built-in tasks and a local model."""
    from coevo.campaign import TestCutShort
    from coevo.demo import write_demo

    try:
        run(write_demo(out, seed), out)
    except TestCutShort:  # on a machine that has slowed down, a late verdict beats none
        test(out)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="table, homebench, role_sql, attribution, or own for a .py file."
        ),
    ] = "table",
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your tasks. Without it, samples are generated."),
    ] = None,
    input: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: a guess.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: a guess.")] = None,
    template: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as direct or tool_loop. Default: one that suits."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A hosted policy. Default: a small local one."),
    ] = None,
) -> None:
    """Write a starter campaign and harness, for a suite or a data file."""
    from coevo.starter import Starter, write_starter

    _print(write_starter(folder, Starter(suite, data, input, target, template, model)))


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign.toml.")],
    as_json: AsJson = False,
) -> None:
    """Try every part of a campaign on a few real episodes, and estimate its cost."""
    from coevo.check import check_campaign, check_text

    result = check_campaign(file, progress=not as_json)
    if as_json:
        _print_json(result.model_dump())
    else:
        _print(check_text(result))


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign.toml.")],
    out: Out,
    no_test: Annotated[bool, typer.Option("--no-test", help="Leave the test closed.")] = False,
) -> None:
    """Search, then open the frozen test. The same command continues a run."""
    with _continuable():
        coevo.run(file, out, test=not no_test)
    report(out)


@app.command()
def test(folder: RunFolder) -> None:
    """Open the frozen test for the pairing that is best on dev."""
    from coevo.campaign import open_test

    with _continuable():
        open_test(folder, progress=True)
    report(folder)


@app.command()
def stop(folder: RunFolder) -> None:
    """Stop a running campaign cleanly. The command that started it continues it."""
    from coevo.occupancy import stop as stop_run

    if stop_run(folder):
        _print(f"Stopped {folder}.")
    else:
        coevo.open(folder)
        _print(f"{folder} is not running.")


@app.command()
def ls(folder: RunFolder, as_json: AsJson = False) -> None:
    """List every attempt. A star marks the best."""
    from archive.store import leader

    opened = coevo.open(folder)
    attempts, judge = opened.attempts(), opened.judged_by
    if as_json:
        _print_json([summarise(attempt, judge).model_dump() for attempt in attempts])
    else:
        best = leader(attempts)
        _print(
            attempts_text(
                attempts, best.id if best else None, shutil.get_terminal_size((200, 0)).columns
            )
        )
        if judge:
            _print(judged_text(judge))


@app.command()
def show(
    folder: RunFolder,
    name: Annotated[str, typer.Argument(metavar="[ID]", help="An id, a prefix or best.")] = "best",
    dialogue: Annotated[
        bool, typer.Option("--dialogue", help="Print the brief and replies.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show one attempt: its hypothesis, scores, cost and changes."""
    opened = coevo.open(folder)
    attempt = opened.attempt(name)
    turns = opened.dialogue(attempt.id)
    if as_json:
        files = opened.harness(attempt.id).files if attempt.pairing else None
        more = {
            "brief": turns[0].sent[0]["content"] if turns else None,
            "reply": turns[-1].reply if turns else None,
            "dialogue": [turn.model_dump() for turn in turns],
            "files": files,
        }
        _print_json(summarise(attempt, opened.judged_by).model_dump() | more)
    elif dialogue:
        _print(dialogue_text(turns))
    else:
        _print(attempt_text(opened, attempt))


@app.command()
def report(folder: RunFolder, as_json: AsJson = False) -> None:
    """Say whether the agent got better, and what that cost."""
    result = coevo.open(folder).report()
    if as_json:
        _print_json(result.model_dump())
    else:
        _print(report_text(result))


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")],
    as_json: AsJson = False,
) -> None:
    """Put runs side by side. Those with the first one's test are compared with it task by task."""
    from coevo.compare import compare, comparison_text

    entries = compare([coevo.open(folder) for folder in folders])
    if as_json:
        _print_json([entry.model_dump() for entry in entries])
    else:
        _print(comparison_text(entries))


@app.command()
def export(
    folder: RunFolder,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write the best pairing so far to a folder, from which it runs alone."""
    _print(f"Exported. {coevo.open(folder).export(to) / 'README.md'} says how to run it.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task's text may not fit the locale
    try:
        app()
    except coevo.InputError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
    except coevo.Stopped as error:
        print(f"{printable(str(error))}\nThe same command continues the run.", file=sys.stderr)
        sys.exit(3)
