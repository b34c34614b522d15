"""An OTLP/HTTP receiver, for `watch` and `demo`."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import IO, Any

from aiohttp import web

from ..errors import say
from . import otlp
from .server import is_cross_site

_TRACES = "/v1/traces"
_DISCARDED = ("/v1/metrics", "/v1/logs")
_BODY_IN_MEMORY = 256 << 10


class Receiver:
    """Gives each call and session to `take`, on a thread of its own, before the sender gets its reply.

    So a terminal that has stopped reading holds up the senders instead of filling memory. Large bodies wait their turn
    in unnamed temporary files, and only the one that is being decoded is in memory.
    """

    def __init__(self, app: web.Application, take: Callable[[dict[str, Any]], None]) -> None:
        self._take = take
        self._decoder = ThreadPoolExecutor(1)
        app.router.add_post("/{path:.*}", self._export)
        app.cleanup_ctx.append(self._finish_decoding)

    async def _finish_decoding(self, app: web.Application) -> AsyncIterator[None]:
        yield
        self._decoder.shutdown()

    async def _export(self, request: web.Request) -> web.Response:
        content_type = otlp.JSON if request.content_type == otlp.JSON else otlp.PROTOBUF
        try:
            await self._receive(request)
        except otlp.Refusal as refusal:
            say(f"refused a request: {refusal}")
            response = web.Response(status=refusal.status, body=refusal.body(content_type), content_type=content_type)
        else:
            response = web.Response(body=b"{}" if content_type == otlp.JSON else b"", content_type=content_type)
        # With no idle connections kept, the oldest, which the server closes when it has too many, is a stalled one.
        response.force_close()
        return response

    async def _receive(self, request: web.Request) -> None:
        if request.path != _TRACES and request.path not in _DISCARDED:
            raise otlp.Refusal(HTTPStatus.NOT_FOUND, f"its path is not {_TRACES}")
        if is_cross_site(request):
            raise otlp.Refusal(HTTPStatus.FORBIDDEN, "it comes from a web page")
        if request.content_type not in (otlp.PROTOBUF, otlp.JSON):
            raise otlp.Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"it is neither {otlp.PROTOBUF} nor {otlp.JSON}")
        otlp.check_size(request.content_length or 0)
        if request.path in _DISCARDED:
            await request.release()
            return
        with contextlib.ExitStack() as until_handed_over:
            body = until_handed_over.enter_context(tempfile.SpooledTemporaryFile(_BODY_IN_MEMORY))
            async for data in request.content.iter_any():
                otlp.check_size(body.tell() + len(data))
                body.write(data)
            until_handed_over.pop_all()
        encoding = request.headers.get("Content-Encoding", "").lower()
        await asyncio.wrap_future(self._decoder.submit(self._decode, body, encoding, request.content_type))

    def _decode(self, body: IO[bytes], encoding: str, content_type: str) -> None:
        with body:
            body.seek(0)
            for record in otlp.records(otlp.decompress(body.read(), encoding), content_type):
                self._take(record)
