"""Relays HTTP and WebSockets to one upstream. Nothing here measures: tokenpace sees an ordinary aiohttp client."""

import asyncio
import contextlib
import functools
import os
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web
from aiohttp.client_proto import ResponseHandler
from multidict import CIMultiDict, CIMultiDictProxy
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from ...._wire import routes
from ...errors import say
from ..addresses import proxy_for
from ..server import LONGEST_HEADER, Server, has_own_host, is_cross_site

LARGEST_CALL = 64 << 20
"""A call's request is read whole, to learn what it asks for. A larger one is streamed through unmeasured."""

_CONNECT_TIMEOUT = 30
_HOP_BY_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
    # These are answered or made anew on each side.
    *("host", "expect", "sec-websocket-accept", "sec-websocket-extensions", "sec-websocket-key"),
    *("sec-websocket-protocol", "sec-websocket-version"),
}
_ADDED_TO_REQUESTS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_ADDED_TO_REPLIES = ("Content-Type", "Date", "Server")
"""What aiohttp adds where it is missing."""
_ABSENT = "\0"
"""Holds the place of such a header until the reply is about to be sent."""

_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class Relay(Server):
    most_connections = 4096

    def __init__(self, upstream: URL, port: int = 0) -> None:
        self._upstream, self._proxy = upstream, proxy_for(upstream)
        super().__init__(port)
        self.app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        self.app.cleanup_ctx.append(self._open_client)
        self.app.on_response_prepare.append(_remove_absent_headers)

    async def _open_client(self, app: web.Application) -> AsyncIterator[None]:
        handshakes = aiohttp.TraceConfig()
        handshakes.on_request_end.append(_check_handshake)
        handshakes.on_request_redirect.append(_check_handshake)
        connector: Any = aiohttp.TCPConnector(limit=0)
        connector._factory = functools.partial(_UpstreamProtocol, asyncio.get_running_loop())
        async with aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_ADDED_TO_REQUESTS,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT),
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
            requote_redirect_url=False,
            trace_configs=[handshakes],
        ) as self._client:
            # aiohttp would send a GET, PUT or DELETE again if its connection breaks, and has no option for that.
            self._client._retry_connection = False
            yield

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not has_own_host(request) or is_cross_site(request):
            return _refusal(403, "it serves only programs on this machine, and this request has another Host or Origin")
        # Only the path and query of the request line are used, so no request can name another host.
        url = URL(str(self._upstream).rstrip("/") + request.rel_url.raw_path_qs, encoded=True)
        attached = context.attach(TraceContextTextMapPropagator().extract(request.headers))
        try:
            if _asks_for_websocket(request.headers):
                return await self._relay_websocket(request, url)
            return await _relay_reply(request, await self._send(request, url))
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            return _refusal(502, f"no reply from {self._upstream.origin()}: {_cause(error)}")
        finally:
            context.detach(attached)

    async def _send(self, request: web.Request, url: URL) -> aiohttp.ClientResponse:
        headers, body = _end_to_end(request.headers), await _body(request, url)
        return await self._client.request(
            request.method, url, headers=headers, data=body, allow_redirects=False, proxy=self._proxy
        )

    async def _relay_websocket(self, request: web.Request, url: URL) -> web.StreamResponse:
        offered = _items(request.headers, "Sec-WebSocket-Protocol")
        options: dict[str, Any] = {"autoping": False, "autoclose": False, "max_msg_size": 0}
        try:
            upstream = await self._client.ws_connect(
                url, headers=_end_to_end(request.headers), protocols=offered, proxy=self._proxy, **options
            )
        except _Declined as declined:
            response = web.Response(status=declined.reply.status, reason=declined.reply.reason, body=declined.body)
            _copy_headers(declined.reply, response)
            return response
        try:
            chosen = [upstream.protocol] if upstream.protocol else []
            client = web.WebSocketResponse(protocols=chosen, compress=False, **options)
            _copy_headers(upstream._response, client)
            await client.prepare(request)
            await _converse(request, client, upstream)
        finally:
            await upstream.close()
        return client


class _UpstreamProtocol(ResponseHandler):
    """Fails an unfinished body when its connection fails.

    aiohttp alone takes a reset for the clean end of a body that has no length, and waits for ever after a bad chunk.
    """

    def connection_lost(self, error: BaseException | None) -> None:
        body = self._payload
        if (error or self.exception()) and isinstance(body, aiohttp.StreamReader) and not body.is_eof():
            body.set_exception(aiohttp.ClientPayloadError("the reply was broken off"))
        super().connection_lost(error)


def _items(headers: CIMultiDictProxy[str], name: str) -> list[str]:
    return [item.strip() for value in headers.getall(name, ()) for item in value.split(",")]


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = _HOP_BY_HOP | {name.lower() for name in _items(headers, "Connection")}
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


async def _body(request: web.Request, url: URL) -> bytes | AsyncIterator[bytes] | None:
    if not request.body_exists:
        return None
    start = bytearray()
    if routes.match(url.raw_path_qs, request.method):
        async for data in request.content.iter_any():
            start += data
            if len(start) > LARGEST_CALL:
                say(f"a request of over {LARGEST_CALL >> 20} MiB is passed on unmeasured")
                break
        else:
            return bytes(start)

    async def streamed() -> AsyncIterator[bytes]:
        yield bytes(start)
        async for data in request.content.iter_any():
            yield data

    return streamed()


async def _relay_reply(request: web.Request, reply: aiohttp.ClientResponse) -> web.StreamResponse:
    """To leave the block early, as when the client has left, closes the upstream's connection."""
    async with reply:
        response = web.StreamResponse(status=reply.status, reason=reply.reason)
        _copy_headers(reply, response)
        try:
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
        except (aiohttp.ClientError, ConnectionError):
            _break_off(request)
    return response


def _break_off(request: web.Request) -> None:
    """Sends what is written so far and then closes, with no last chunk and no closing frame."""
    if transport := request.transport:
        if request.version < aiohttp.HttpVersion11:  # There a close is the clean end, so it takes a reset.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        transport.close()


def _copy_headers(reply: aiohttp.ClientResponse, response: web.StreamResponse) -> None:
    response.headers.extend(_end_to_end(reply.headers))
    for name in _ADDED_TO_REPLIES:
        response.headers.setdefault(name, _ABSENT)


async def _remove_absent_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name in _ADDED_TO_REPLIES:
        if response.headers.get(name) == _ABSENT:
            del response.headers[name]


def _refusal(status: int, reason: str) -> web.Response:
    """In the form that the vendors' SDKs show to their users."""
    say(reason)
    error = {"type": "proxy_error", "message": f"tokenpace proxy: {reason}"}
    return web.json_response({"error": error}, status=status)


def _cause(error: Exception) -> str:
    """Not aiohttp's own words, which may quote a key in the query or the password of a proxy."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy on the way answered {error.status}"
    if isinstance(error, asyncio.TimeoutError):
        return f"it did not accept a connection within {_CONNECT_TIMEOUT} s"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its reply is not valid HTTP"
    if not isinstance(error, aiohttp.ClientConnectorError):
        return "it closed the connection"
    cause = error.__cause__
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({getattr(cause, 'verify_message', None) or cause.reason})"
    words = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    return f"cannot connect to {error.host}:{error.port} ({words or 'connection failed'})"


class _Declined(Exception):
    """The upstream has answered a WebSocket's handshake with an ordinary reply."""

    def __init__(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        self.reply, self.body = reply, body


def _asks_for_websocket(headers: Any) -> bool:
    return bool(headers.get("Upgrade", "").lower() == "websocket")


async def _check_handshake(client: aiohttp.ClientSession, _: object, event: Any) -> None:
    """`ws_connect` itself would follow a redirect to any host, and drop the body of an error."""
    if _asks_for_websocket(event.headers) and event.response.status != 101:
        raise _Declined(event.response, await event.response.read())


async def _converse(request: web.Request, client: _WebSocket, upstream: _WebSocket) -> None:
    sending = asyncio.create_task(_pass_messages(client, upstream))
    try:
        if not await _pass_messages(upstream, client):
            _break_off(request)
    finally:
        # aiohttp cancels the handler when the client's connection ends, but its last messages must still go on.
        await asyncio.wait([sending], timeout=1)
        sending.cancel()


async def _pass_messages(source: _WebSocket, sink: _WebSocket) -> bool:
    """Returns whether `source` ended with a closing handshake."""
    with contextlib.suppress(ConnectionError):
        while True:
            message = await source.receive()
            match message.type:
                case WSMsgType.TEXT:
                    await sink.send_str(message.data)
                case WSMsgType.BINARY:
                    await sink.send_bytes(message.data)
                case WSMsgType.PING:
                    await sink.ping(message.data)
                case WSMsgType.PONG:
                    await sink.pong(message.data)
                case WSMsgType.CLOSE:
                    code, reason = message.data or aiohttp.WSCloseCode.OK, (message.extra or "").encode()
                    await source.close(code=code, message=reason)
                    await sink.close(code=code, message=reason)
                    return True
                case _:
                    return message.type == WSMsgType.CLOSING
    return False
