"""WebSocket clients: `websockets` on asyncio and on threads, and aiohttp's.

Only the opening of a client's connection is patched. If its path is a model's, the methods of that one connection
are wrapped. So any other WebSocket pays nothing for its messages, and a server's side is never touched.
"""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from types import MethodType
from typing import Any
from urllib.parse import urlsplit

from .. import _runtime
from .._clock import now
from .._guard import guarded
from .._wire.sockets import routes
from .._wire.sockets.framing import DATA_OPCODES
from .conversation import Conversation, record_failure
from .patch import Args, Keywords, Patch, argument

Wrapped = Callable[..., Any]

_is_opening = ContextVar("tokenpace_is_opening", default=False)


def _conversation(host: str, port: int, path: str, query: str) -> Conversation | None:
    runtime = _runtime.current
    dialogue = runtime and routes.match(path, query)
    return Conversation(runtime, dialogue, host, port) if runtime and dialogue else None


@guarded
def _failed(url: Callable[[], object], start: float, error: BaseException) -> None:
    """Opening a connection has raised `error`."""
    try:
        parts = urlsplit(str(url()))
        port = parts.port or (443 if parts.scheme in ("wss", "https") else 80)
    except (ValueError, TypeError, AssertionError):  # The address is at fault, which is what `error` says.
        return
    runtime, request = _runtime.current, routes.failed_request(parts.path, parts.query)
    if runtime and request and parts.hostname:
        record_failure(runtime, request, parts.hostname, port, start, _error_type(error))


def _error_type(error: BaseException) -> str | None:
    """The status of a refusal, as for an HTTP call. None if the app was cancelled or interrupted."""
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int) and status >= 400:
        return str(status)
    return type(error).__name__ if isinstance(error, Exception) else None


def _override(connection: Any, conversation: Conversation, **methods: Wrapped) -> None:
    """Gives one connection methods of its own. Each finds the original on the class, where others may patch it too."""
    connection._tokenpace = conversation
    for name, method in methods.items():
        if hasattr(connection, name):
            setattr(connection, name, MethodType(method, connection))
    weakref.finalize(connection, conversation.left).atexit = False


def _async_send(method: str, first: str) -> Wrapped:
    """`first` is the name of that method's first parameter."""

    async def send(connection: Any, *args: Any, **kwargs: Any) -> Any:
        turn = connection._tokenpace.sending(argument(args, kwargs, 0, first))
        result = await getattr(type(connection), method)(connection, *args, **kwargs)
        if turn:
            connection._tokenpace.sent(turn)
        return result

    return send


# websockets. Both kinds of client hand their bytes to the same sans-I/O protocol object.


async def _aconnect(wrapped: Wrapped, connector: Any, args: Args, kwargs: Keywords) -> Any:
    start = now()
    try:
        return await wrapped(*args, **kwargs)
    except BaseException as error:
        _failed(lambda: connector.uri, start, error)
        raise


def _ahandshake(wrapped: Wrapped, connection: Any, args: Args, kwargs: Keywords) -> Any:
    _tap_websockets(connection)
    return wrapped(*args, **kwargs)


def _connect(wrapped: Wrapped, connector: Any, args: Args, kwargs: Keywords) -> Any:
    """Wraps the function `connect`, and the method that it calls since version 17."""
    return _open(lambda: connector.uri if connector else argument(args, kwargs, 0, "uri"), wrapped, args, kwargs)


def _handshake(wrapped: Wrapped, connection: Any, args: Args, kwargs: Keywords) -> Any:
    _tap_websockets(connection)
    return _open(lambda: _websockets_url(connection), wrapped, args, kwargs)


def _open(url: Callable[[], object], step: Wrapped, args: Args, kwargs: Keywords) -> Any:
    """Runs one of the nested steps by which the client for threads connects. The outermost reports a failure.

    Which step that is varies, since an app that imported `connect` before it was patched still holds the original.
    """
    start, is_nested, token = now(), _is_opening.get(), _is_opening.set(True)
    try:
        return step(*args, **kwargs)
    except BaseException as error:
        if not is_nested:
            _failed(url, start, error)
        raise
    finally:
        _is_opening.reset(token)


def _uri(connection: Any) -> Any:
    return getattr(connection.protocol, "uri", None) or connection.protocol.wsuri  # Its name before version 15.


def _websockets_url(connection: Any) -> str:
    uri = _uri(connection)
    host = f"[{uri.host}]" if ":" in uri.host else uri.host
    return f"//{host}:{uri.port}{uri.resource_name}"


@guarded
def _tap_websockets(connection: Any) -> None:
    uri = _uri(connection)
    if not (conversation := _conversation(uri.host, uri.port, uri.path, uri.query)):
        return
    if transport := getattr(connection, "transport", None):
        socket, tls = transport.get_extra_info("socket"), transport.get_extra_info("ssl_object")
        conversation.attach(socket, tls, asynchronous=True)
        _override(connection, conversation, send=_asend, recv=_arecv, recv_streaming=_afragments, close=_aclose)
    else:
        socket = connection.socket
        conversation.attach(socket, socket if hasattr(socket, "cipher") else None, asynchronous=False)
        _override(connection, conversation, send=_send, recv=_recv, recv_streaming=_fragments, close=_close)
    _override(connection.protocol, conversation, receive_data=_receive_data, receive_eof=_receive_eof)


def _receive_data(protocol: Any, data: bytes) -> None:
    protocol._tokenpace.drained(data)
    type(protocol).receive_data(protocol, data)
    if protocol.parser_exc:
        protocol._tokenpace.lost(broken=True)


def _receive_eof(protocol: Any) -> None:
    type(protocol).receive_eof(protocol)
    protocol._tokenpace.lost()


def _send(connection: Any, *args: Any, **kwargs: Any) -> Any:
    turn = connection._tokenpace.sending(argument(args, kwargs, 0, "message"))
    result = type(connection).send(connection, *args, **kwargs)
    if turn:
        connection._tokenpace.sent(turn)
    return result


_asend = _async_send("send", "message")


def _recv(connection: Any, *args: Any, **kwargs: Any) -> Any:
    message = type(connection).recv(connection, *args, **kwargs)
    connection._tokenpace.received(message)
    return message


async def _arecv(connection: Any, *args: Any, **kwargs: Any) -> Any:
    message = await type(connection).recv(connection, *args, **kwargs)
    connection._tokenpace.received(message)
    return message


def _fragments(connection: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    fragments = []
    for fragment in type(connection).recv_streaming(connection, *args, **kwargs):
        fragments.append(fragment)
        yield fragment
    connection._tokenpace.received(_joined(fragments))


async def _afragments(connection: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    fragments = []
    async for fragment in type(connection).recv_streaming(connection, *args, **kwargs):
        fragments.append(fragment)
        yield fragment
    connection._tokenpace.received(_joined(fragments))


def _joined(fragments: list[Any]) -> str | bytes:
    return "".join(fragments) if fragments and isinstance(fragments[0], str) else b"".join(fragments)


def _close(connection: Any, *args: Any, **kwargs: Any) -> Any:
    connection._tokenpace.left()
    return type(connection).close(connection, *args, **kwargs)


async def _aclose(connection: Any, *args: Any, **kwargs: Any) -> Any:
    return await _close(connection, *args, **kwargs)


# aiohttp


def _set_parser(wrapped: Wrapped, handler: Any, args: Args, kwargs: Keywords) -> Any:
    """Messages that came with the server's handshake are parsed here, before the connection's path can be seen."""
    handler._tokenpace_tail = handler._tail
    return wrapped(*args, **kwargs)


async def _ws_connect(wrapped: Wrapped, session: Any, args: Args, kwargs: Keywords) -> Any:
    start = now()
    try:
        connection = await wrapped(*args, **kwargs)
    except BaseException as error:
        _failed(lambda: _aiohttp_url(session, argument(args, kwargs, 0, "url"), kwargs.get("params")), start, error)
        raise
    _tap_aiohttp(connection)
    return connection


def _aiohttp_url(session: Any, url: object, parameters: object) -> object:
    return session._build_url(url).update_query(parameters or {})


@guarded
def _tap_aiohttp(connection: Any) -> None:
    response = connection._response
    handler = response.connection and response.connection.protocol
    if handler is None:  # A mock, or closed already. A handler is a queue, and so is false when empty.
        return
    tail, url = vars(handler).pop("_tokenpace_tail", None), response.url
    if tail is None or not handler._payload_parser:
        return
    if conversation := _conversation(url.host, url.port, url.path, url.raw_query_string):
        socket, tls = connection.get_extra_info("socket"), connection.get_extra_info("ssl_object")
        conversation.attach(socket, tls, asynchronous=True, tail=tail)
        handler._payload_parser = _Parser(handler, connection, conversation)
        _override(connection, conversation, receive=_aiohttp_receive, close=_aclose, **_AIOHTTP_SENDS)


class _Parser:
    """Stands before aiohttp's parser of frames, which is compiled and so cannot be patched."""

    def __init__(self, handler: Any, connection: Any, conversation: Conversation) -> None:
        self._parser, self._conversation = handler._payload_parser, conversation
        self._handler, self._connection = handler, weakref.ref(connection)

    def feed_data(self, data: bytes) -> Any:
        self._conversation.drained(data)
        result = self._parser.feed_data(data)
        if result[0]:
            self._conversation.lost(broken=True)
        return result

    def feed_eof(self) -> None:
        self._parser.feed_eof()
        connection = self._connection()
        # The handler lets go of its transport when this side closes it: with the session, or as a ping went unanswered.
        if self._handler.transport or (connection and connection.exception()):
            self._conversation.lost()
        else:
            self._conversation.left()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)


_AIOHTTP_SENDS = {
    method: _async_send(method, first)
    for method, first in (("send_str", "data"), ("send_bytes", "data"), ("send_frame", "message"))
}
"""Its other ways to send call these."""


async def _aiohttp_receive(connection: Any, *args: Any, **kwargs: Any) -> Any:
    message = await type(connection).receive(connection, *args, **kwargs)
    if message.type in DATA_OPCODES:
        connection._tokenpace.received(message.data)
    return message


PATCHES = {
    "websockets.asyncio.client": (
        Patch("ClientConnection", "handshake", _ahandshake),
        Patch("connect", "connect", _aconnect, optional=True),
        Patch("connect", "__await_impl__", _aconnect, optional=True),  # Its name before version 17.
    ),
    "websockets.sync.client": (
        Patch("ClientConnection", "handshake", _handshake),
        Patch("", "connect", _connect),
        Patch("reconnect", "connect", _connect, optional=True),
    ),
    "aiohttp.client": (Patch("ClientSession", "_ws_connect", _ws_connect),),
    "aiohttp.client_proto": (Patch("ResponseHandler", "set_parser", _set_parser, ("_tail", "_payload_parser")),),
}
