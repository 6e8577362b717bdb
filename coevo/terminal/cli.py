"""Defines the `coevo` command, and those of its subcommands that write or run something."""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from archive.errors import InputError, Stopped
from coevo import views
from coevo.inspection.reader import Reader
from coevo.run_log import printing_log
from coevo.running.signals import stopping_on_signals
from coevo.terminal import commands, output
from coevo.terminal.commands import AsJson, RunFolder, report
from coevo.terminal.report import report_text
from coevo.text import printable
from model_ops.process.startup import collect_garbage_less_often
from model_ops.process.streams import protect_standard_streams

app = typer.Typer(
    help="Improve an LLM agent's harness (the code around the model) and its weights together, "
    "and measure the gain on a frozen test set.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write, or to resume.")]
Verbose = Annotated[
    bool, typer.Option("--verbose", help="Print the log to stderr, with debug messages.")
]
_TASK = "A held task's id, a prefix of it, or `all`. Repeat the option for several."
_TRUST = (
    "For a run that someone else started: allow your key to be sent to this address, or this "
    "file of code to be run. Repeat the option for several."
)
app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        output.announce(f"coevo {version('coevo')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


@contextmanager
def _resumable() -> Iterator[None]:
    """Turn a signal into exit status 3. Signals that arrive after the block are ignored."""
    try:
        with stopping_on_signals(ignore_afterwards=True):
            yield
    except KeyboardInterrupt:
        raise Stopped("Interrupted.", "interrupted") from None


def _printing_log_if(verbose: bool) -> AbstractContextManager[None]:
    return printing_log() if verbose else nullcontext()


def _show_report(folder: Path) -> None:
    with suppress(output.OutputLost):  # The run has finished, and its folder holds the report.
        report(folder)


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    seed: Annotated[
        int | None, typer.Option(min=0, help="The random seed for the tasks and the search.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Run a small campaign from start to finish, on built-in tasks and a local model."""
    with _printing_log_if(verbose), _resumable():
        from coevo.running.campaign import TestCutShort, open_test, run_campaign
        from coevo.terminal.demo import write_demo

        try:
            run_campaign(write_demo(out, seed), out, test=True, progress=True)
        except TestCutShort:  # On a slow machine, finish the test even though time has run out.
            open_test(out, progress=True)
    _show_report(out)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write them in.")],
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The kind of tasks: table, homebench, role_sql, attribution, bfcl or planner, or "
            "own for a suite that you write in Python.",
        ),
    ] = "table",
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A file of your tasks, or a hub data set's id. Default: generated samples.",
        ),
    ] = None,
    input: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of the request. Repeat it for several."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that holds the answers.")
    ] = None,
    choices: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The list of choices, or repeat it for each choice."),
    ] = None,
    scorer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="exact, contains, numeric, token_f1, json, set or choice."
        ),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's encoding, such as cp1250.")
    ] = None,
    decimal_mark: Annotated[
        str | None, typer.Option(metavar="MARK", help="The targets' decimal mark: . or ,")
    ] = None,
    first_index: Annotated[
        int | None,
        typer.Option(min=0, max=1, metavar="N", help="The target that means the first choice."),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The first harness, such as direct or tool_loop. Default: by suite.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A hosted model for the agent. Default: a small local model."
        ),
    ] = None,
    api_base: Annotated[
        str | None, typer.Option(metavar="URL", help="The address that serves --model.")
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FUNCTION",
            help="Your own agent: a function from a request's text to the answer. Its folder "
            "becomes the seed, and gets a harness.py.",
        ),
    ] = None,
) -> None:
    """Write a starter campaign and harness, for a suite or a data file.

    It recognises a table's columns and scorer, and asks for an option where it cannot tell.
    """
    from coevo.terminal.starter import Starter, write_starter

    options = {"input": input, "target": target, "choices": choices, "scorer": scorer}
    reading = {"encoding": encoding, "decimal_mark": decimal_mark, "first_index": first_index}
    keys = {key: value for key, value in (options | reading).items() if value not in (None, [])}
    starter = Starter(suite, data, keys, template, model, api_base, agent)
    output.announce(write_starter(folder, starter))


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign.toml.")],
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Try every part of a campaign on a few real tasks, and estimate its cost."""
    from coevo.running.check import check_campaign, check_text

    with _printing_log_if(verbose), stopping_on_signals():
        result = check_campaign(file, progress=not as_json)
    if as_json:
        output.show_json(result)
    else:
        output.show(check_text(result))


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign.toml.")],
    out: Out,
    no_test: Annotated[
        bool, typer.Option("--no-test", help="Stop after the search, without the frozen test.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Search for a better agent, then run the frozen test. The same command resumes a run."""
    with _printing_log_if(verbose), _resumable():
        from coevo.running.campaign import run_campaign

        run_campaign(file, out, test=not no_test, progress=True)
    _show_report(out)


@app.command()
def test(
    folder: RunFolder,
    trust: Annotated[list[str] | None, typer.Option(metavar="ADDRESS_OR_FILE", help=_TRUST)] = None,
    verbose: Verbose = False,
) -> None:
    """Run the frozen test on the pairing (harness and checkpoint) that is best on dev."""
    with _printing_log_if(verbose), _resumable():
        from coevo.running.campaign import open_test

        open_test(folder, progress=True, trusted=trust or [])
    _show_report(folder)


@app.command()
def stop(folder: RunFolder) -> None:
    """Stop a running campaign cleanly. The command that started it resumes it."""
    from coevo.run_lock import stop as stop_run

    if stop_run(folder):
        output.announce(f"Stopped {folder}.")
    else:
        Reader(folder)  # This raises if the folder holds no run.
        output.announce(f"{folder} is not running.")


@app.command()
def review(
    folder: RunFolder,
    accept: Annotated[list[str] | None, typer.Option(metavar="ID", help=_TASK)] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help=_TASK)] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Also list the tasks that have been decided.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the generated train tasks that are held for review, and accept or reject them."""
    from coevo.terminal.review import decide, made_tasks, review_text

    decided = decide(folder, accept or [], reject or [])
    shown = decided or [made for made in made_tasks(folder) if every or made.status == "held"]
    if as_json:
        rows = [{"id": made.task.id, **dict(views.MadeTask.model_validate(made))} for made in shown]
        output.show_json(rows)
    else:
        output.show(review_text(shown, decided=bool(accept or reject)))


@app.command()
def export(
    folder: RunFolder,
    name: Annotated[
        str, typer.Argument(metavar="[ID]", help="A scored attempt, `best` or `baseline`.")
    ] = "best",
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder.")] = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print its changes to the seed, for `git apply`.")
    ] = False,
    with_dev: Annotated[
        bool, typer.Option("--with-dev", help="Add dev tasks, to verify it away from the run.")
    ] = False,
) -> None:
    """Write an agent to a folder, from which it runs without coevo, or print it as a patch."""
    from coevo.exporting.data import read_export_data
    from coevo.exporting.export import export as write_export
    from coevo.exporting.patch import patch_text

    if patch == (to is not None):
        raise InputError("Give either --to DIR or --patch.")
    data = read_export_data(Reader(folder), name, report_text)
    if to is None:
        output.write_file(patch_text(data))
        return
    readme = write_export(data, to, with_dev) / "README.md"
    output.announce(f"Exported. {readme} says how to run it.")


def main() -> None:
    """Run the command line. The exit status is 2 for bad input, and 3 for a resumable stop."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task's text may not fit the locale
    protect_standard_streams()
    collect_garbage_less_often()
    try:
        app()
    except InputError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
    except Stopped as error:
        print(f"{printable(str(error))}\nThe same command resumes the run.", file=sys.stderr)
        sys.exit(3)
