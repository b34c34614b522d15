"""The live page's two routes."""

import asyncio

from aiohttp import web

from ..page.live import LivePage
from .server import Server, has_own_host, is_cross_site

_PRIVATE = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_WRITE_SIZE = 64 << 10


class PageServer(Server):
    def __init__(self, page: LivePage, port: int = 0) -> None:
        super().__init__(port)
        self._page = page
        self.app.add_routes(
            [web.get("/", self._html), web.get("/calls", self._calls), web.get("/{path:.*}", self._other)]
        )

    async def _html(self, request: web.Request) -> web.StreamResponse:
        # Another site may link to the page, which holds no calls.
        if not has_own_host(request):
            return self._forbidden()
        return await _send(request, "text/html; charset=utf-8", [self._page.html])

    async def _calls(self, request: web.Request) -> web.StreamResponse:
        if not has_own_host(request) or is_cross_site(request):
            return self._forbidden()
        news = await asyncio.to_thread(self._page.news, request.query.get("seen", ""))
        return await _send(request, "application/json", news)

    async def _other(self, request: web.Request) -> web.Response:
        return web.Response(status=404, text=f"The page is at {self.url}\n", headers=_PRIVATE)

    def _forbidden(self) -> web.Response:
        return web.Response(status=403, text=f"This page is only served to itself, at {self.url}\n", headers=_PRIVATE)


async def _send(request: web.Request, content_type: str, pieces: list[bytes]) -> web.StreamResponse:
    """In small writes, as the transport keeps a copy of whatever a slow reader has not taken."""
    response = web.StreamResponse(headers={"Content-Type": content_type, **_PRIVATE})
    response.content_length = sum(map(len, pieces))
    await response.prepare(request)
    for piece in pieces if request.method == "GET" else ():
        for start in range(0, len(piece), _WRITE_SIZE):
            await response.write(piece[start : start + _WRITE_SIZE])
    return response
