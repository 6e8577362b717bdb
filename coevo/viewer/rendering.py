"""Turns a page's values into HTML. Whatever a template prints is escaped, as text."""

from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from archive.store import baseline, best_parent, by_id, leader
from coevo import text
from coevo.inspection import transcript
from coevo.inspection.reader import Reader
from coevo.reporting import stops, wording
from coevo.run_lock import is_running
from coevo.viewer.paging import Values

STATIC = Path(__file__).parent / "static"
_FILTERS = [
    text.count,
    text.dev_score,
    text.duration,
    text.gain_with_interval,
    text.one_line,
    text.percent,
    text.points,
    transcript.as_text,
    transcript.decision,
    transcript.metric_values,
]


def plotly_script() -> Path:
    """Return the path of Plotly's JavaScript, which is all that coevo uses of that package."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def _shown(value: Any) -> Any:
    return text.printable(value) if type(value) is str else value


def _address(root: str, path: str, /, *queries: dict[str, Any], **more: Any) -> str:
    """Return the address of one of a run's pages. Later parameters replace earlier ones."""
    query = {name: value for part in (*queries, more) for name, value in part.items()}
    asked = urlencode({name: value for name, value in query.items() if value})
    return f"{root}{path}?{asked}" if asked else root + path


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("coevo.viewer"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.globals |= {"wording": wording, "stops": stops, "best_parent_in": best_parent}
    return environment


def refusal_page() -> str:
    """Render the page for a request without the token. It says nothing about the run."""
    return _environment().get_template("refusal.html").render()


def render_without_a_run(page: str, values: Values) -> str:
    """Render a page. `values` has at least the `root` of its addresses, and the `run_name`."""
    common = {
        "run": None,
        "running": False,
        "view": page,
        "alone": False,
        "address": partial(_address, values["root"]),
        "best_id": None,
        "baseline_id": None,
    }
    return _environment().get_template(f"{page}.html").render(common | values)


def render(run: Reader, page: str, values: Values) -> str:
    """Render one of a run's pages."""
    attempts = run.attempts()
    best, start = leader(attempts), baseline(attempts)
    common = {
        "run": run,
        "running": is_running(run.path),
        "attempts_by_id": by_id(attempts),
        "best_id": best and best.id,
        "baseline_id": start and start.id,
    }
    return render_without_a_run(page, common | values)
