"""Serves the viewer. It is read-only, listens only on loopback, and requires a token."""

import inspect
import json
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flask import Flask, Response, request, send_file
from werkzeug.exceptions import NotFound
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from archive.errors import InputError
from coevo.inspection.finding import Finder
from coevo.inspection.json_views import attempt_json, episode_json
from coevo.inspection.listing import as_csv
from coevo.inspection.reader import Reader
from coevo.report_views import public_fields
from coevo.viewer import pages, transcripts
from coevo.viewer.access import require_token
from coevo.viewer.folders import Folders, RunFolder
from coevo.viewer.paging import Values
from coevo.viewer.rendering import STATIC, plotly_script, render, render_without_a_run

HOST, _USUAL_PORT = "127.0.0.1", 8720
# Each function gathers the values for the template of its name.
_PAGES: dict[str, Callable[..., Values]] = {
    "/": pages.overview,
    "/attempts": pages.attempts,
    "/attempts/<name>": pages.attempt,
    "/attempts/<name>/episodes": transcripts.episodes,
    "/episodes/<name>": transcripts.episode,
    "/checkpoints/<name>": pages.checkpoint,
    "/diff": pages.diff,
    "/timeline": pages.timeline,
    "/lineage": pages.lineage,
    "/grid": pages.grid,
    "/front": pages.front,
    "/search": pages.search,
}
_JSON: dict[str, Callable[..., object]] = {
    "/report.json": lambda run: run.report(),
    "/attempts/<name>.json": lambda run, name: attempt_json(run, run.attempt(name)),
    "/episodes/<name>.json": lambda run, name: episode_json(run, run.episode(name), steps=True),
    "/checkpoints/<name>.json": lambda run, name: run.stored_checkpoint(name).model_dump(),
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


def _values(page: Callable[..., Values], **given: Any) -> Values:
    """Call a page's function with those of the query's parameters and of `given` that it takes."""
    query = {key: value for key, value in request.args.items() if value}
    chosen = {field.name: query.get(field.name, "") for field in fields(transcripts.Filter)}
    offered = query | given | {"chosen": transcripts.Filter(**chosen)}
    return page(
        **{key: offered[key] for key in inspect.signature(page).parameters if key in offered}
    )


class _Views:
    """Answers requests. With several runs, `folder` is the name in the address, after /runs/."""

    def __init__(self, folders: Folders, finder: Finder) -> None:
        self._folders, self._finder = folders, finder

    def _folder(self, folder: str | None) -> RunFolder:
        return self._folders.single or self._folders.named(folder or "")

    def _reader(self, folder: str | None) -> Reader:
        return self._folder(folder).reader()

    def revision(self, folder: str | None = None) -> str:
        if folder is None and not self._folders.single:
            return self._folders.revision()
        return self._folder(folder).revision()

    def _frame(self, folder: str | None) -> Values:
        """Call this before reading, so that a change during the read triggers a refresh."""
        root = f"/runs/{quote(folder, safe='')}" if folder else ""
        name = folder or self._folders.path.resolve().name
        return {"root": root, "run_name": name, "revision": self.revision(folder)}

    def page(self, gather: Callable[..., Values], folder: str | None = None, **named: str) -> str:
        frame, run = self._frame(folder), self._reader(folder)
        values = _values(gather, run=run, finder=self._finder, **named)
        return render(run, gather.__name__, frame | values)

    def raw(
        self, gather: Callable[..., object], folder: str | None = None, **named: str
    ) -> Response:
        value = gather(self._reader(folder), **named)
        text = json.dumps(value, indent=2, default=public_fields, ensure_ascii=False)
        return Response(text.encode(errors="backslashreplace"), mimetype="application/json")

    def table(self, folder: str | None = None) -> Response:
        run = self._reader(folder)
        rows = as_csv(_values(pages.attempts, run=run)["kept"], run.judged_by)
        headers = {"Content-Disposition": "attachment; filename=attempts.csv"}
        # Excel needs the byte order mark.
        return Response(rows.encode("utf-8-sig"), mimetype="text/csv", headers=headers)

    def runs(self) -> str:
        return render_without_a_run("runs", self._frame(None) | self._folders.listing())

    def comparison(self) -> str:
        names = list(dict.fromkeys(request.args.getlist("run")))
        return render_without_a_run("compare", self._frame(None) | self._folders.comparison(names))

    def problem(self, error: Exception) -> tuple[str, int]:
        message = str(error) if isinstance(error, InputError) else "There is no such page."
        folder, frame = (request.view_args or {}).get("folder"), self._frame(None)
        try:
            frame = self._frame(folder)
            return render(self._reader(folder), "problem", frame | {"message": message}), 404
        except InputError:
            return render_without_a_run("problem", frame | {"message": message}), 404


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def create_app(folders: Folders, finder: Finder, token: str) -> Flask:
    app, views = Flask(__name__, static_folder=STATIC), _Views(folders, finder)
    # Otherwise any site could point a name of its own at this machine, and read the run.
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]
    require_token(app, token)
    root = "" if folders.single else "/runs/<folder>"
    routes: dict[str, Callable[..., Any]] = {
        **{root + path: partial(views.page, gather) for path, gather in _PAGES.items()},
        **{root + path: partial(views.raw, gather) for path, gather in _JSON.items()},
        root + "/attempts.csv": views.table,
        root + "/revision": views.revision,
    }
    if root:
        routes |= {"/": views.runs, "/compare": views.comparison, "/revision": views.revision}
    for path, view in routes.items():
        app.add_url_rule(path, path, view)
    app.add_url_rule("/plotly.js", "plotly", lambda: send_file(plotly_script(), max_age=3600))
    app.register_error_handler(InputError, views.problem)
    app.register_error_handler(NotFound, views.problem)
    app.after_request(_add_security_headers)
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
    folders = Folders(folder)
    with closing(Finder()) as finder, _listen(port) as listener:
        app, port = create_app(folders, finder, token), listener.getsockname()[1]
        with make_server(
            HOST, port, app, threaded=True, request_handler=_UnloggedRequests, fd=listener.fileno()
        ) as server:
            yield server
