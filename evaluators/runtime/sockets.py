"""Serves a process's TCP connections from inside it, so that any HTTP client reaches the broker.

Each new socket is one end of a socket pair, and a thread answers HTTP on the other. Nothing leaves
the process, and the sandbox does not rely on this to keep a harness off the network.
"""

import contextlib
import errno
import re
import socket
import ssl
import threading
from collections.abc import Callable
from functools import cache, partial
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_PEER = "127.0.0.1"
_TLS_HANDSHAKE = b"\x16"
_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) /")
_SILENCE_S = 20  # A client that has said nothing for this long is waiting for another protocol.
_wrap_socket, _wrap_bio = ssl.SSLContext.wrap_socket, ssl.SSLContext.wrap_bio


class Request(NamedTuple):
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: bytes
    timeout_s: float | None = None  # set if the client cannot time the wait itself


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes


Respond = Callable[[Request], Response]  # With no response, ConnectionError or TimeoutError.


def text_response(status: int, text: str, content_type: str = "application/json") -> Response:
    return Response(status, [("content-type", content_type)], text.encode())


class Handler(BaseHTTPRequestHandler):
    """Reads a request's body and sends a response, without logging either."""

    def read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def send(self, response: Response) -> None:
        self.send_response_only(response.status)
        for name, value in response.headers:
            self.send_header(name, value)
        self.send_header("content-length", str(len(response.body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@cache
def _anonymous_tls(protocol: Any) -> ssl.SSLContext:
    """Return a context that needs no certificate, since both ends are in this process."""
    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.maximum_version = ssl.TLSVersion.TLSv1_2  # Later versions have no anonymous ciphers.
    context.set_ciphers("aNULL:@SECLEVEL=0")
    return context


def _serve(connection: socket.socket, respond: Respond, refuse: Callable[[], object]) -> None:
    """Answer one HTTP request. With no response it hangs up, so the client sees an error.

    `refuse` is called if the client speaks another protocol.
    """
    scheme = "http"

    class Requests(Handler):
        protocol_version = "HTTP/1.1"

        def handle(self) -> None:
            start = self.rfile.peek(1)  # type: ignore[attr-defined]
            if _REQUEST_LINE.match(start):
                self.handle_one_request()
            elif start:
                refuse()

        def do_GET(self) -> None:
            url = f"{scheme}://{self.headers.get('host')}{self.path}"
            response = respond(Request(self.command, url, self.headers.items(), self.read_body()))
            self.connection.settimeout(None)
            self.send(response)

        do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_GET

    with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as stack:
        stack.enter_context(connection).settimeout(_SILENCE_S)
        try:
            is_secure = connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        except TimeoutError:
            refuse()
            return
        if is_secure:
            scheme, context = "https", _anonymous_tls(ssl.PROTOCOL_TLS_SERVER)
            connection = stack.enter_context(_wrap_socket(context, connection, server_side=True))
        Requests(connection, (_PEER, 0), None)  # type: ignore[arg-type]


def _only_for_internet(name: str, replacement: Callable[..., Any]) -> None:
    """Replace a method of sockets, except for local ones such as an event loop's own."""
    original = getattr(socket.socket, name)

    def method(self: socket.socket, *arguments: Any) -> Any:
        chosen = replacement if self.family in _INTERNET else original
        return chosen(self, *arguments)

    setattr(socket.socket, name, method)


def serve_sockets(respond: Respond, refused: Callable[[str], object]) -> None:
    """Send every later connection of this process to `respond`. This cannot be undone.

    `refused` is given the address of each connection that is not for HTTP.
    """
    create, set_option = socket.socket.__init__, socket.socket.setsockopt
    unconnected: dict[int, socket.socket] = {}  # the other end of each new socket's descriptor
    looked_up: dict[Any, str] = {}  # the latest host name for each port

    def create_paired(
        self: socket.socket, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None
    ) -> None:
        if fileno is None and family in (-1, *_INTERNET) and type in (-1, socket.SOCK_STREAM):
            client, server = socket.socketpair()
            unconnected[client.fileno()] = server
            family, type, proto = max(family, socket.AF_INET), socket.SOCK_STREAM, 0
            fileno = client.detach()
        create(self, family, type, proto, fileno)

    def connect(self: socket.socket, address: Any) -> int:
        host, port = address[:2]
        refuse = partial(refused, f"{looked_up.get(port, host)}:{port}")
        if server := unconnected.pop(self.fileno(), None):
            threading.Thread(target=_serve, args=[server, respond, refuse], daemon=True).start()
        return 0

    def peer(self: socket.socket) -> tuple[str, int]:
        if self.fileno() in unconnected:  # TLS would otherwise begin its handshake at once.
            raise OSError(errno.ENOTCONN, "The socket is not connected")
        return _PEER, 0

    def set_socket_option(self: socket.socket, level: int, *arguments: Any) -> None:
        if level == socket.SOL_SOCKET:  # A socket pair has none of TCP's options.
            set_option(self, level, *arguments)

    def look_up(host: Any, port: Any, *_: Any, **__: Any) -> list[Any]:
        if host != _PEER:
            looked_up[port] = host
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (_PEER, port or 0))]

    def anonymous(wrap: Callable[..., Any]) -> Callable[..., Any]:
        def wrap_anonymously(_: ssl.SSLContext, *arguments: Any, **options: Any) -> Any:
            return wrap(_anonymous_tls(ssl.PROTOCOL_TLS_CLIENT), *arguments, **options)

        return wrap_anonymously

    for owner, name, replacement in (
        (socket, "getaddrinfo", look_up),
        (socket.socket, "__init__", create_paired),
        (ssl.SSLContext, "wrap_socket", anonymous(_wrap_socket)),
        (ssl.SSLContext, "wrap_bio", anonymous(_wrap_bio)),
    ):
        setattr(owner, name, replacement)
    for name in ("connect", "connect_ex"):
        _only_for_internet(name, connect)
    _only_for_internet("setsockopt", set_socket_option)
    _only_for_internet("getpeername", peer)
    _only_for_internet("getsockname", lambda self: (_PEER, 0))
