"""Serves the viewer. It is read-only, listens only on loopback, and requires a token."""

import inspect
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from flask import Flask, Response, request, send_file
from werkzeug.exceptions import NotFound
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from archive.errors import InputError
from coevo.inspection.listing import as_csv
from coevo.inspection.reader import Reader
from coevo.run_lock import is_running
from coevo.viewer.access import require_token
from coevo.viewer.pages import Pages
from coevo.viewer.rendering import STATIC, plotly_script, render

HOST, _USUAL_PORT = "127.0.0.1", 8720
_ROUTES = {
    "/": "overview",
    "/attempts": "attempts",
    "/attempts/<name>": "attempt",
    "/attempts/<name>/episodes": "episodes",
    "/episodes/<name>": "episode",
    "/checkpoints/<name>": "checkpoint",
    "/diff": "diff",
    "/lineage": "lineage",
    "/grid": "grid",
    "/front": "front",
    "/search": "search",
}
_HEADERS = {
    # Plotly styles its elements inline. No script may run but the viewer's own files.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _values(page: Callable[..., dict[str, Any]], **named: str) -> dict[str, Any]:
    """Call a page's method with the query parameters that it accepts."""
    known = inspect.signature(page).parameters
    return page(
        **{key: value for key, value in request.args.items() if key in known and value} | named
    )


def create_app(run: Reader, pages: Pages, token: str) -> Flask:
    app = Flask(__name__, static_folder=STATIC)
    # Otherwise any site could point a name of its own at this machine, and read the run.
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]
    require_token(app, token)

    def revision() -> str:
        return f"{run.database.revision()}-{is_running(run.path):d}"

    def show(page: str, **named: str) -> str:
        # Take the revision before reading, so that a change during the read triggers a refresh.
        current = {"revision": revision()}
        return render(run, page, _values(getattr(pages, page), **named) | current)

    def problem(error: Exception) -> tuple[str, int]:
        message = str(error) if isinstance(error, InputError) else "There is no such page."
        return render(run, "problem", {"message": message, "revision": revision()}), 404

    def table() -> Response:
        rows = as_csv(_values(pages.attempts)["kept"], run.judged_by)
        return Response(rows.encode("utf-8-sig"), mimetype="text/csv")  # Excel needs the BOM.

    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    for path, page in _ROUTES.items():
        app.add_url_rule(path, page, partial(show, page))
    app.add_url_rule("/attempts.csv", view_func=table)
    app.add_url_rule("/revision", view_func=revision)
    app.add_url_rule("/plotly.js", "plotly", lambda: send_file(plotly_script(), max_age=3600))
    app.register_error_handler(InputError, problem)
    app.register_error_handler(NotFound, problem)
    app.after_request(add_security_headers)
    return app


class _UnloggedRequests(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing, not even a malformed request, because its first line may hold the token."""


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Try another.") from error


@contextmanager
def serving(folder: Path, port: int | None, token: str) -> Iterator[BaseWSGIServer]:
    """Yield a server that is listening. The caller starts its `serve_forever`."""
    run = Reader(folder)
    with closing(Pages(run)) as pages, _listen(port) as listener:
        app, port = create_app(run, pages, token), listener.getsockname()[1]
        with make_server(
            HOST, port, app, threaded=True, request_handler=_UnloggedRequests, fd=listener.fileno()
        ) as server:
            yield server
