"""The routes, and the guards before them. Nothing in a request names a file."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from msprof_py.present.document import Chapter, Document, Section, Text, section
from msprof_py.present.html import as_fragment
from msprof_py.viewer import messages, pages
from msprof_py.viewer.browsing import Browser
from msprof_py.viewer.session import Session
from msprof_py.vocabulary.errors import ProfileError, UsageError, explain

Message = TypeVar("Message")
_HOSTS = ["127.0.0.1", "localhost"]
"""With any port, so that `ssh -L` works. Another name would be a web page that has pointed its own at us."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _NeedsToken:
    """It is in the address and not in a cookie, which the browser would send to every other port of this machine."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Request(scope).query_params.get("token", "") if scope["type"] == "http" else None
        if given is None or secrets.compare_digest(given.encode(errors="replace"), self._token):
            return await self._app(scope, receive, send)
        refusal = PlainTextResponse("Open the whole address that `msprof-py view` printed, with its token.", 403)
        return await refusal(scope, receive, send)


def application(session: Session, token: str) -> Starlette:
    quick, slow = session.quick, session.slow

    def job_of(request: Request) -> int:
        given = request.query_params.get("job")
        return next((job_id for job_id in session.jobs if str(job_id) == given), next(iter(session.jobs)))

    async def page(request: Request) -> Response:
        await session.keep_up()
        name, job = request.path_params.get("name", "timeline"), job_of(request)
        if name not in pages.names():
            return PlainTextResponse("There is no such page.", 404)
        try:
            is_own = name in pages.OWN
            document = Document(session.name) if is_own else await slow.ask(job, lambda own: own.document(name))
        except Exception as error:
            document = _of([section("failed", "", Text(str(explain(session.name, error))))])
        return HTMLResponse(await asyncio.to_thread(pages.page, name, document, session, job, token), headers=_HEADERS)

    def api(name: str, kind: type[Message], answer: Callable[[int, Message], Awaitable[object]]) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                message = msgspec.json.decode(await request.body(), type=kind)
                await session.keep_up()
                content, status = await answer(job_of(request), message), 200
            except Exception as error:
                failure = (
                    UsageError(str(error)) if isinstance(error, msgspec.MsgspecError) else explain(session.name, error)
                )
                content, status = {"error": _encodable(failure)}, 400 if isinstance(failure, UsageError) else 500
            headers = _HEADERS | {"X-Generation": str(session.generation)}
            return Response(msgspec.json.encode(content), status, headers, "application/json")

        return Route(f"/api/{name}", endpoint, methods=["POST"])

    async def pick(job: int, spot: messages.Spot) -> object:
        picked, sections = await quick.ask(job, lambda own: own.pick(spot))
        return msgspec.structs.replace(
            picked, facts=as_fragment(_of(sections[:1])), calls=as_fragment(_of(sections[1:]))
        )

    async def why(job: int, spot: messages.Spot) -> str:
        subject = await quick.ask(job, lambda own: own.subject(spot))
        return await slow.ask(job, lambda own: as_fragment(_of(own.why(subject))))

    async def what_if(job: int, asked: messages.WhatIf) -> str:
        subject = await quick.ask(job, lambda own: own.subject(asked.spot))
        return await slow.ask(job, lambda own: as_fragment(_of(own.what_if(subject, asked.factor))))

    async def path(job: int, moment: messages.Moment) -> object:
        origins = await quick.ask(job, lambda own: own.origins(moment))
        return await slow.ask(job, lambda own: own.path(moment.time, origins))

    async def sql(job: int, asked: messages.Sql) -> str:
        return as_fragment(_of([await asyncio.wrap_future(session.sql.submit(pages.answer, session, asked.sql))]))

    def quickly(question: Callable[[Any, Any], object]) -> Callable[[int, Any], Awaitable[object]]:
        return lambda job, message: quick.ask(job, lambda own: question(own, message))

    routes = [
        Route("/", page),
        Route("/{name}", page),
        api("outline", messages.Asking, quickly(Browser.outline)),
        api("tracks", messages.RankWanted, quickly(Browser.headings)),
        api("picture", messages.Viewport, quickly(Browser.picture)),
        api("spot", messages.Record, quickly(Browser.spot_of)),
        api("search", messages.Search, quickly(Browser.search)),
        api("pick", messages.Spot, pick),
        api("why", messages.Spot, why),
        api("what-if", messages.WhatIf, what_if),
        api("path", messages.Moment, path),
        api("findings", messages.Asking, lambda job, _: slow.ask(job, lambda own: as_fragment(own.document("advise")))),
        api("sql", messages.Sql, sql),
    ]
    guards = [
        Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS, www_redirect=False),
        Middleware(_NeedsToken, token),
    ]
    return Starlette(routes=routes, middleware=guards)


def _of(sections: list[Section | None]) -> Document:
    return Document("", [Chapter("", sections=sections)])


def _encodable(failure: ProfileError) -> str:
    return str(failure).encode(errors="replace").decode()
