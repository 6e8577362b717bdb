"""Turns a page's values into HTML. Whatever a template prints is escaped, as text."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from archive.store import baseline, leader
from coevo import text
from coevo.inspection import transcript
from coevo.inspection.reader import Reader
from coevo.reporting import wording
from coevo.run_lock import is_running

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


def _address(path: str, **query: Any) -> str:
    asked = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{asked}" if asked else path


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
    environment.globals |= {"address": _address, "wording": wording}
    return environment


def refusal_page() -> str:
    """Render the page for a request without the token. It says nothing about the run."""
    return _environment().get_template("refusal.html").render()


def render(run: Reader, page: str, values: dict[str, Any], *, alone: bool = False) -> str:
    """Render a page. With `alone`, it embeds its scripts and style, and links to nothing."""
    attempts = run.attempts()
    best, start = leader(attempts), baseline(attempts)
    common = {
        "run": run,
        "run_name": run.path.resolve().name,
        "running": is_running(run.path) and not alone,
        "view": page,
        "alone": alone,
        "best_id": best and best.id,
        "baseline_id": start and start.id,
    }
    if alone:
        files = [STATIC / "style.css", plotly_script(), STATIC / "charts.js"]
        common["inlined"] = [Markup(path.read_text(encoding="utf-8")) for path in files]
    return _environment().get_template(f"{page}.html").render(common | values)
