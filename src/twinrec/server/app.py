"""The routes. Each runs on the event loop, since a thread costs more than a list does."""

import asyncio
import gc
import json
import os
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from threadpoolctl import threadpool_limits

from twinrec.errors import IgnoredItems, TwinrecError, Unknown
from twinrec.server import schemas
from twinrec.server.guard import Guard
from twinrec.server.listing import Listing
from twinrec.server.running import Settings
from twinrec.server.schemas import K, Text
from twinrec.server.watching import Served

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'"
)


def of_worker() -> FastAPI:
    threadpool_limits(1)  # Workers are the parallelism, and idle BLAS threads spin.
    warnings.simplefilter("ignore", IgnoredItems)
    gc.freeze()  # A full collection of the imports' objects would hold up every request.
    return create_app(Settings.of_worker())


def create_app(settings: Settings) -> FastAPI:
    served, registry = Served(settings), CollectorRegistry()
    listing = Listing(served)
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    is_current = Gauge(
        "twinrec_model_is_current",
        "0 if the folder's model was refused.",
        registry=registry,
        multiprocess_mode="mostrecent",
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(served.watch())
        yield
        watching.cancel()

    app = FastAPI(
        title="twinrec",
        version=version("twinrec"),
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        responses={"4XX": {"model": schemas.Error, "description": "The cause."}},
        exception_handlers={RequestValidationError: _invalid, TwinrecError: _refused},
        # Only so that /docs asks for the key. The guard checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.api_key else [],
    )

    def explained(user: Any, item: Any, history: Any) -> Response:
        model = served.model
        parts = model.explain([user], item, history=history)
        return _json(
            {"score": parts["contribution"].sum(), "parts": model.with_titles(parts).to_dicts()}
        )

    # FastAPI's own parsing of a query takes as long as the ranking.
    described = {"parameters": schemas.ListQuery.parameters()}

    @app.get("/recommend", response_model=schemas.Recommendations, openapi_extra=described)
    async def recommend_for_a_user(request: Request) -> Response:
        """A user's best unseen items. An unknown user gets the popular ones."""
        return _json(await listing.answer(schemas.ListQuery.of(request.scope["query_string"])))

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(body: schemas.ListBody) -> Response:
        """The best items for a history, a user, or both, under any filters."""
        return _json(await listing.answer(body))

    @app.get("/similar", response_model=schemas.Entries)
    async def similar(item: Text, k: K = 10) -> Response:
        """The items nearest to an item."""
        model = served.model
        return _json(
            {"items": model.with_titles(model.similar(item, k).drop("similar_to")).to_dicts()}
        )

    @app.get("/explain", response_model=schemas.Explanation)
    async def explain_for_a_user(user: Text, item: Text) -> Response:
        """An item's score, in parts that add up to it."""
        return explained(user, item, None)

    @app.post("/explain", response_model=schemas.Explanation)
    async def explain(body: schemas.ExplainBody) -> Response:
        """The same for a history."""
        return explained(body.user, body.item, body.history)

    @app.get("/items", response_model=schemas.Items)
    async def search(q: Text = "", k: K = 10) -> Response:
        """The most popular items whose id or title holds the text."""
        return _json({"items": served.model.search(q, k).to_dicts()})

    @app.get("/health")
    async def health() -> schemas.Health:
        return schemas.Health(
            status="ok",
            version=served.version,
            is_current=served.refused is None,
            approximate=served.is_approximate(served.model),
        )

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus, summed over the workers."""
        is_current.set(served.refused is None)
        source = registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(source := CollectorRegistry())
        return Response(generate_latest(source), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.exception_handler(405)
    async def wrong_method(request: Request, _: Exception) -> Response:
        # Starlette names only the first route's methods.
        routes = [each for each in app.routes if getattr(each, "path", "") == request.scope["path"]]
        allowed = ", ".join(
            sorted({name for each in routes for name in getattr(each, "methods", ())})
        )
        response = _json({"detail": f"the method must be one of {allowed}"}, 405)
        response.headers["Allow"] = allowed
        return response

    paths = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(Guard, settings, paths, registry)
    return app


def _json(content: Any, status: int = 200) -> Response:
    # Not FastAPI's own encoding, which takes longer than the ranking.
    body = json.dumps(content, default=str, separators=(",", ":"))
    return Response(body, status, {"Cache-Control": "no-store"}, "application/json")


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    # Of a union's complaints, the deepest is about the kind that the client meant.
    first = max(
        error.errors(), key=lambda each: (not each["type"].endswith("_type"), len(each["loc"]))
    )
    place = first["loc"][: 1 if first["type"] == "json_invalid" else 2][-1]
    hint = "; send JSON as application/json" if place == "body" else ""
    return _json({"detail": f"{place}: {first['msg']}{hint}"}, 422)


async def _refused(request: Request, error: TwinrecError) -> Response:
    return _json({"detail": str(error)}, 404 if isinstance(error, Unknown) else 422)
