"""Lets an isolated job download from the Hugging Face Hub, through a server on loopback.

It passes on requests that only read, and none for a model's weights, for which a rehearsal has placeholders.
"""

from __future__ import annotations

import contextlib
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

_DEFAULT_HUB = "https://huggingface.co"
_WEIGHTS = re.compile(
    r"/(?!datasets/|api/resolve-cache/datasets/).*\.(safetensors|bin|pt|pth|ckpt|gguf|onnx|h5|msgpack)"
)
_READING_POST = re.compile(r"/api/(models|datasets)/[\w.-]+(/[\w.-]+)?/paths-info/[\w.%-]+")
_SENT = ("Accept", "Accept-Encoding", "Authorization", "Content-Type", "Range", "User-Agent")
_RETURNED = ("content-type", "content-length", "content-encoding", "content-range", "accept-ranges", "etag", "link")
_MOST_REDIRECTS, _TIMEOUT_SECONDS = 8, 60


def refusal(method: str, path: str) -> str | None:
    """Why a request is not passed on, if it is not."""
    path = urlsplit(path).path
    if method not in ("GET", "HEAD") and not (method == "POST" and _READING_POST.fullmatch(path)):
        return "A rehearsal uploads nothing."
    return "A rehearsal downloads no weights." if _WEIGHTS.fullmatch(path) else None


@contextlib.contextmanager
def hub_relay(environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Serve meanwhile, and give the variables that lead the job there."""
    with _HubRelay(environment) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield {"HF_ENDPOINT": server.address, "HF_HUB_DISABLE_XET": "1"}
        finally:
            server.shutdown()


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None


class _HubRelay(ThreadingHTTPServer):
    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__(("127.0.0.1", 0), _HubRequest)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.hub = environment.get("HF_ENDPOINT", _DEFAULT_HUB).rstrip("/")
        self.opener = build_opener(ProxyHandler(), _NoRedirects())


class _HubRequest(BaseHTTPRequestHandler):
    server: _HubRelay

    def _answer(self) -> None:
        if reason := refusal(self.command, self.path):
            return self._fail(HTTPStatus.FORBIDDEN, reason)
        try:
            response, about_the_file = self._fetch()
        except (OSError, HTTPException) as error:  # a 5xx would make the client wait and try again
            return self._fail(HTTPStatus.FAILED_DEPENDENCY, f"{self.server.hub} could not be reached: {error!a}")
        with response, contextlib.suppress(OSError, HTTPException):
            self.send_response(response.status)
            own = {name.lower(): value for name, value in response.headers.items() if name.lower() in _RETURNED}
            for name, value in {**own, **about_the_file}.items():
                self.send_header(name, value.replace(self.server.hub, self.server.address))
            self.end_headers()
            shutil.copyfileobj(response, self.wfile)
        return None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def _fetch(self) -> tuple[Any, dict[str, str]]:
        """Follow redirects, which lead where the job cannot go. The hub says its own piece only before those."""
        url = f"{self.server.hub}/{self.path.lstrip('/')}"
        headers = {name: self.headers[name] for name in _SENT if name in self.headers}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) if self.command == "POST" else None
        said: dict[str, str] = {}
        for _ in range(_MOST_REDIRECTS):
            try:
                response = self.server.opener.open(
                    Request(url, body, headers, method=self.command), timeout=_TIMEOUT_SECONDS
                )
            except HTTPError as answer:
                response = answer
            for name, value in response.headers.items():
                if name.lower().startswith(("x-repo-", "x-linked-", "x-error-")):
                    said.setdefault(name.lower(), value)
            if response.status // 100 != 3 or "Location" not in response.headers:
                return response, said
            response.close()
            url = urljoin(url, response.headers["Location"])
            if urlsplit(url).scheme not in ("http", "https"):
                break
            if urlsplit(url)[:2] != urlsplit(self.server.hub)[:2]:
                headers.pop("Authorization", None)
        raise OSError("its redirects lead nowhere")

    def _fail(self, status: HTTPStatus, reason: str) -> None:
        self.send_response(status)
        self.send_header("X-Error-Message", reason)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        """Print nothing."""
