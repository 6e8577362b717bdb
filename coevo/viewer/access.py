"""Allows only requests that have the viewer's token, since any user can connect to loopback."""

import hmac
from urllib.parse import urlsplit

from flask import Flask, Response, request

from coevo.viewer.rendering import refusal_page

_PUBLIC_ENDPOINTS = ("static", "plotly")  # coevo's own files, which hold nothing of the run


def _cookie_name() -> str:
    """Name the cookie for the port that the browser sees, as all ports of a host share cookies."""
    return f"coevo-token-{urlsplit(request.host_url).port or 80}"


def require_token(app: Flask, token: str) -> None:
    """Accept the token in the query, in the cookie that this sets, or as a bearer token."""

    def is_token(offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").encode(errors="replace"), token.encode())

    @app.before_request
    def refuse_without_token() -> tuple[str, int] | None:
        offers = [
            request.args.get("token"),
            request.cookies.get(_cookie_name()),
            request.authorization.token if request.authorization else None,
        ]
        if request.endpoint in _PUBLIC_ENDPOINTS or any(map(is_token, offers)):
            return None
        return refusal_page(), 403

    @app.after_request
    def set_cookie(response: Response) -> Response:
        # A request for another host's name has been answered with 400, and has no port to read.
        if response.status_code != 400 and is_token(request.args.get("token")):
            response.set_cookie(_cookie_name(), token, httponly=True, samesite="Lax")
        return response
