"""What every request passes first: its host, its key and its size. Also counts and times it."""

import hmac
import re
import time
from collections import Counter
from collections.abc import Collection

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twinrec.server.running import Settings, is_loopback
from twinrec.server.schemas import REPEATABLE

MOST_BYTES = 1_000_000
OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")  # They tell nothing about any user or item.
_TOO_LARGE = f"the body is over {MOST_BYTES:,} bytes, the limit"
_HOST = re.compile(r"(?:\[([^]]*)]|([^:]*))(?::\d+)?")
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class Guard:
    def __init__(
        self, app: ASGIApp, settings: Settings, paths: Collection[str], registry: CollectorRegistry
    ) -> None:
        self._app = app
        self._settings = settings
        self._paths = paths  # Only these become labels, so that a client cannot add any.
        self._seconds = Histogram(
            "twinrec_request_seconds",
            "The time to answer a request.",
            ["path", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, size = time.perf_counter(), 500, 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, limited, noted)
        finally:
            path = scope["path"] if scope["path"] in self._paths else "other"
            self._seconds.labels(path, status).observe(time.perf_counter() - started)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers, key = Headers(scope=scope), self._settings.api_key
        if self._settings.is_loopback:
            # A web page can point its own name at this machine, but it cannot change that name.
            host = _HOST.fullmatch(headers.get("host", ""))
            if not host or not is_loopback(host[1] or host[2] or ""):
                return _error(403, "the Host header must be localhost or a loopback address")
        if key and scope["path"] not in OPEN_PATHS:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            sent = token if scheme.lower() == "bearer" else headers.get("x-api-key", "")
            if not hmac.compare_digest(sent.encode(), key.encode()):
                refusal = _error(
                    401,
                    "wrong API key" if sent else "send the API key as Authorization: Bearer KEY",
                )
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
        names = Counter(
            pair.partition(b"=")[0] for pair in scope["query_string"].split(b"&") if pair
        )
        if twice := [name for name, count in names.items() if count > 1 and name not in REPEATABLE]:
            return _error(422, f"{twice[0].decode('latin-1')}: give it once")
        if float(headers.get("content-length", 0)) > MOST_BYTES:
            return _error(413, _TOO_LARGE)
        return None


def _error(status: int, cause: str) -> JSONResponse:
    return JSONResponse({"detail": cause}, status)
