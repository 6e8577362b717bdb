"""The `coevo` command."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

import coevo
from coevo.running.signals import stopping_on_signals
from coevo.terminal import commands, output
from coevo.terminal.commands import AsJson, RunFolder, report
from coevo.text import printable
from model_ops.process.streams import protect_standard_streams

app = typer.Typer(
    help="Evolve an LLM agent's harness and weights together, and test the gain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write, or to continue.")]
_TASK = "A held task's id or a prefix of it, or all. It may be repeated."
_TRUST = (
    "For a run that you did not start: an address that may be sent your key, or a file of code "
    "that may be run. It may be repeated."
)
app.add_typer(commands.app)


@contextmanager
def _continuable() -> Iterator[None]:
    """End with status 3 after a signal. Once the block is over, one cannot change the status."""
    try:
        with stopping_on_signals(ignore_afterwards=True):
            yield
    except KeyboardInterrupt:
        raise coevo.Stopped("Interrupted.", "interrupted") from None


def _show_report(folder: Path) -> None:
    with suppress(output.OutputLost):  # the run has finished, and holds its report
        report(folder)


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    seed: Annotated[int | None, typer.Option(min=0, help="Draws the tasks and the search.")] = None,
) -> None:
    """Run a whole small campaign on built-in tasks and a local model."""
    with _continuable():
        from coevo.running.campaign import TestCutShort, open_test
        from coevo.terminal.demo import write_demo

        try:
            coevo.run(write_demo(out, seed), out)
        except TestCutShort:  # on a machine that has slowed down, a late verdict beats none
            open_test(out, progress=True)
    _show_report(out)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="table, homebench, role_sql, attribution, planner, or own for a .py file.",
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
    from coevo.terminal.starter import Starter, write_starter

    output.announce(write_starter(folder, Starter(suite, data, input, target, template, model)))


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign.toml.")],
    as_json: AsJson = False,
) -> None:
    """Try every part of a campaign on a few real episodes, and estimate its cost."""
    from coevo.running.check import check_campaign, check_text

    with stopping_on_signals():
        result = check_campaign(file, progress=not as_json)
    if as_json:
        output.show_json(result)
    else:
        output.show(check_text(result))


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign.toml.")],
    out: Out,
    no_test: Annotated[bool, typer.Option("--no-test", help="Leave the test closed.")] = False,
) -> None:
    """Search, then open the frozen test. The same command continues a run."""
    with _continuable():
        coevo.run(file, out, test=not no_test)
    _show_report(out)


@app.command()
def test(
    folder: RunFolder,
    trust: Annotated[list[str] | None, typer.Option(metavar="ADDRESS_OR_FILE", help=_TRUST)] = None,
) -> None:
    """Open the frozen test for the pairing that is best on dev."""
    with _continuable():
        from coevo.running.campaign import open_test

        open_test(folder, progress=True, trusted=trust or [])
    _show_report(folder)


@app.command()
def stop(folder: RunFolder) -> None:
    """Stop a running campaign cleanly. The command that started it continues it."""
    from coevo.run_lock import stop as stop_run

    if stop_run(folder):
        output.announce(f"Stopped {folder}.")
    else:
        coevo.open(folder)
        output.announce(f"{folder} is not running.")


@app.command()
def review(
    folder: RunFolder,
    accept: Annotated[list[str] | None, typer.Option(metavar="ID", help=_TASK)] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help=_TASK)] = None,
    every: Annotated[bool, typer.Option("--all", help="List the decided ones too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the flywheel's tasks that are held for review, and accept or reject them."""
    from coevo.terminal.review import decide, made_tasks, review_text

    decided = decide(folder, accept or [], reject or [])
    shown = decided or [one for one in made_tasks(folder) if every or one.status == "held"]
    if as_json:
        output.show_json([{"id": one.task.id, **one.model_dump()} for one in shown])
    else:
        output.show(review_text(shown, decided=bool(accept or reject)))


@app.command()
def export(
    folder: RunFolder,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write the best pairing so far to a folder, from which it runs alone."""
    readme = coevo.open(folder).export(to) / "README.md"
    output.announce(f"Exported. {readme} says how to run it.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task's text may not fit the locale
    protect_standard_streams()
    try:
        app()
    except coevo.InputError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
    except coevo.Stopped as error:
        print(f"{printable(str(error))}\nThe same command continues the run.", file=sys.stderr)
        sys.exit(3)
