"""One HTTP request and its response. It turns what an adapter sees into the events of a `Call`.

An adapter reports, in this order and as far as its client lets it see:

    dispatched, connected, sent     The request's way out.
    responded                       The headers. It gives the `Body` that the reads go through.
    is_refused                      After it has read ahead for as long as the attempt `wants_preview`.
    ended                           Unless the body says so. This may be called again, and the first stands.

None of these raises.
"""

from collections.abc import Mapping

from .._clock import now
from .._clock.arrivals import Arrivals, ByHeartbeat
from .._clock.departure import Departure
from .._clock.link import Link, security
from .._clock.watch import Watch, watch
from .._core.bounds import Bounds, exactly
from .._core.reply import Reply
from .._guard import guarded
from .._open_call import OpenCall
from .._wire import providers
from .._wire.asking import QUICK_FAILURE
from .._wire.compression import inflater
from .._wire.decoder import Decoder
from .._wire.usage import names_option
from .body import AnyBody, Body, Ending, ErrorBody, ending_by
from .target import CallTarget, plain_host


class Attempt:
    def __init__(self, open_call: OpenCall, target: CallTarget, *, asynchronous: bool) -> None:
        self.open_call, self.target = open_call, target
        self.status = 0
        """Until the response has come."""
        self._call, self._clock = open_call.call, target.runtime.clock
        self._heartbeat = self._clock.heartbeats.of_caller(asynchronous=asynchronous)
        self._reply = Reply()
        self._body: AnyBody | None = None
        self._is_last = self._is_refused = False
        self._is_unseen = False  # A changed request's response is being kept from the app, until `is_refused`.
        self._begin()
        open_call.on_abandon = self._abandon

    # The way out

    def _begin(self) -> None:
        self._call.dispatched(at := now(), start_known=not self.target.request.resumes)
        self.departure: Departure | None = None
        self._start, self._link = at, Link()
        self._arrivals: Arrivals = ByHeartbeat(self._heartbeat, self._link, at)
        self._is_sent = self._is_over = False
        self._interim: str | None = None

    @guarded
    def dispatched(self, connecting_to: str | None = None) -> None:
        """The wait for the pool is over. A new connection names its host, perhaps a proxy. The first report stands."""
        if self._is_sent and not self.status:  # A transport or middleware beneath the adapter tries again.
            self._try_again()
        if not (self.departure or self._is_over):
            self.departure = Departure(self._clock, self._heartbeat, connecting_to)
            self._start = self.departure.began
            self._call.sent(exactly(self._start), new_connection=connecting_to is not None)

    @guarded
    def connected(self, link: Link) -> Watch | None:
        """The request is about to be written. If this gives a watch, the adapter reports the client's reads to it."""
        if self._is_over:
            return None
        counted, earlier = watch(self._clock, link), self._arrivals
        self._link, self._arrivals = link, counted or ByHeartbeat(self._heartbeat, link, self._call.start)
        if self.departure:
            self.departure.connected(counted.counters if counted else None, security(link.tls))
        earlier.release()
        return counted

    @guarded
    def sent(self) -> None:
        """A client that goes on writing the body says this again."""
        self._is_sent = True
        counters = self._arrivals.counters if isinstance(self._arrivals, Watch) else None
        if (departure := self.departure) and not self._is_over and (counters or not self._arrivals.is_counted):
            dispatch, connect_time = departure.sent(counters)
            self._call.sent(dispatch, new_connection=departure.host is not None, connect_time=connect_time)

    @guarded
    def interim(self, status: int) -> None:
        """A lower layer has got an error or a redirect, which it may deal with by itself."""
        self._interim = str(status)

    @guarded
    def went_to(self, host: str, port: int) -> None:
        """A transport has picked the server."""
        self.open_call.server.update(self.target._replace(host=plain_host(host), port=port).server())

    def _try_again(self) -> None:
        self._let_go()
        self._call.attempt_ended(exactly(now()), error=self._interim)
        self._begin()

    # The response

    @guarded
    def responded(self, status: int, headers: Mapping[str, str], encoding: str = "") -> AnyBody | None:
        """None if the body is of no interest. `encoding` is that of the bytes which the body will be fed."""
        is_success = 200 <= status < 300
        if is_success and self._interim:  # It came by a way that we were not shown.
            self._try_again()
        if self.departure and self.departure.is_uploading:
            self.sent()
        self.status, question = status, self.target.question
        self._is_unseen = bool(question and (status >= 400 or question.is_held))
        inflate = inflater(encoding) if (is_compressed := _is_compressed(encoding)) else None
        if is_success and (inflate or not is_compressed):
            self._body = Body(
                self._call,
                self._decoder(headers),
                self._clock,
                self._arrivals,
                self._link,
                self._start,
                inflate=inflate,
                hides_usage=question is not None,
                on_end=self.ended,
            )
            return self._body
        self._call.responded(self._reply, providers.request_id(headers))
        if is_success:
            self.unreadable()
            return None
        self._body = ErrorBody(inflate) if question and status >= 400 else None
        self.ended(Ending(error=str(status)))
        return self._body

    @guarded
    def _decoder(self, headers: Mapping[str, str]) -> Decoder:
        """Should this fail, the body still hides the usage frame."""
        target = self.target
        decoder = target.route.decoder(target.request, headers)
        self._reply = reply = decoder.reply
        reply.compressed = _is_compressed(headers.get("content-encoding", ""))
        reply.usage_not_asked |= target.request.may_ask_usage and not target.question
        self._call.responded(reply, providers.request_id(headers))
        return decoder

    @guarded
    def unreadable(self) -> None:
        """The provider has answered, but the body is out of reach."""
        self._body, self._reply.unreadable, self._reply.streamed = None, True, self.target.request.stream
        self.ended(Ending(exhausted=True))

    @guarded
    def wants_preview(self) -> bool:
        """Whether to read more of the body ahead of the app, which must then get those bytes all the same."""
        body, question = self._body, self.target.question
        if not (self._is_unseen and body and question and body.wants_preview):
            return False
        return isinstance(body, ErrorBody) or now() - question.at <= QUICK_FAILURE

    @guarded
    def is_refused(self) -> bool:
        """Whether to close this response, and send the app's own request in place of the changed one."""
        if self._is_unseen and (question := self.target.question):
            self._is_unseen, body, reply, asking = False, self._body, self._reply, self.target.runtime.asking
            if isinstance(body, ErrorBody):
                error, is_named = str(self.status), names_option(body.start)
                self._is_refused = asking.failed(question, error, now(), names_option=is_named, is_unseen=True)
            elif reply.error and not self._call.attempts[-1].tokens.all:
                error, is_named = reply.error, reply.refused_usage
                self._is_refused = asking.failed(question, error, now(), names_option=is_named, is_unseen=True)
            elif body and body.has_frame:
                asking.accepted(question)
        return self._is_refused

    # The end

    def is_retried_by(self, target: CallTarget) -> bool:
        failed = not 200 <= self.status < 300 or self._reply.error is not None
        return failed and target.request.model == self.target.request.model

    @guarded
    def is_last(self, error: BaseException | None) -> None:
        """The scope has been left, by `error` if there is one, so no attempt will follow."""
        if error is not None:
            self.ended(ending_by(error))
        self._is_last = True
        if self._is_over:
            self.open_call.finish(now(), cancelled=error is not None and not isinstance(error, Exception))

    @guarded
    def ended(self, ending: Ending) -> None:
        if ending.forgotten and not self._is_over:
            self._let_go()
            self.target.runtime.defer(lambda: self._conclude(ending))
        else:
            self._conclude(ending)

    def _abandon(self) -> None:
        self._conclude(Ending())

    def _let_go(self) -> None:
        self._arrivals.release()
        if self.departure:
            self.departure.close()

    @guarded
    def _conclude(self, ending: Ending) -> None:
        if self._is_over:
            return
        self._is_over, runtime, at = True, self.target.runtime, now()
        body = self._body if isinstance(self._body, Body) else None
        if ending.forgotten or runtime.collecting():
            # When the collector got round to it says nothing. The app left after its last read.
            at = body.last_used if body else self._start
        silent_until = (body.finish(at, exhausted=ending.exhausted) or self._start) if body else at
        self._let_go()
        runtime.counted.once(self.target.request, self._reply)
        self._call.attempt_ended(Bounds(min(silent_until, at), at), exhausted=ending.exhausted, error=ending.error)
        self._learn(ending, body)
        if self._is_last:
            self.open_call.finish(at)

    @guarded
    def _learn(self, ending: Ending, body: Body | None) -> None:
        target, asking, reply = self.target, self.target.runtime.asking, self._reply
        question, error = target.question, reply.error or (None if reply.finished else ending.error)
        self.open_call.usage_hidden = bool(question and body) and reply.output_tokens is not None
        # A redirect says nothing, and nor does a call that the app left before its first frame.
        if (error or (body and body.has_frame)) and not 300 <= self.status < 400:
            asking.saw_call(target.host, target.port, worked=not error)
            if not question:
                if target.request.may_ask_usage:
                    asking.saw_unchanged(target.subject, reply, now(), worked=not error)
            elif not error:
                asking.accepted(question)
            elif not (self._is_unseen and (reply.error or self.status >= 400)):  # Else `is_refused` deals with it.
                asking.failed(question, error, now(), names_option=reply.refused_usage, is_unseen=False)
        if question:
            asking.withdraw(question)


def _is_compressed(encoding: str) -> bool:
    return encoding.strip().lower() not in ("", "identity")
