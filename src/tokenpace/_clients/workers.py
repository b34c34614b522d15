"""Servers and job queues whose processes end, or are frozen, without running exit handlers. Each gets a flush first."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from .. import _runtime
from .._clock import now
from .._export.exporter import EXIT_TIMEOUT
from .._guard import guarded
from .patch import Args, Keywords, Patch


async def _uvicorn_shutdown(wrapped: Callable[..., Awaitable[Any]], server: Any, args: Args, kwargs: Keywords) -> Any:
    """uvicorn ends a graceful stop by raising SIGTERM again."""
    try:
        return await wrapped(*args, **kwargs)
    finally:
        await sys.modules["asyncio"].to_thread(_runtime.send_held, ending=False)


def _celery_exit(wrapped: Callable[..., Any], worker: Any, args: Args, kwargs: Keywords) -> Any:
    """A child of Celery's prefork pool leaves by `os._exit`."""
    _runtime.send_held(ending=True)
    return wrapped(*args, **kwargs)


def _rq_job_done(wrapped: Callable[..., Any], worker: Any, args: Args, kwargs: Keywords) -> Any:
    """RQ forks a child for each job, which then leaves by `os._exit`."""
    try:
        return wrapped(*args, **kwargs)
    finally:
        if getattr(worker, "is_horse", False):
            _runtime.send_held(ending=True)


def _lambda_next(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    """Lambda freezes the process when it asks for the next event. By then the last caller has its answer."""
    _runtime.send_held(ending=False)
    return wrapped(*args, **kwargs)


def _lambda_snapshot(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    """SnapStart copies the process during this call. Ids that a warm-up call made would be shared by every copy."""
    _runtime.renew()
    return wrapped(*args, **kwargs)


def _pool_made(wrapped: Callable[..., Any], pool: Any, args: Args, kwargs: Keywords) -> None:
    """A `with` block, `terminate`, the garbage collector and the exit all end a pool through this one finalizer."""
    wrapped(*args, **kwargs)
    if not isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool):
        terminate = pool._terminate._callback
        parts = pool._cache, pool._pool, pool._worker_handler, pool._change_notifier  # The pool itself must be free.

        def close_and_terminate(*args: Any) -> None:
            try:
                _close_if_idle(*parts)
            finally:
                terminate(*args)

        pool._terminate._callback = close_and_terminate


@guarded
def _close_if_idle(jobs: dict[int, Any], workers: list[Any], handler: Any, notifier: Any) -> None:
    """Does what `Pool.close` does, so that the workers leave by themselves and send what they hold."""
    # A job's result can reach the app a moment before the pool forgets the job. Those of `imap` have no `ready`.
    if _runtime.current and all(hasattr(job, "ready") and job.ready() for job in list(jobs.values())):
        handler._state, deadline = sys.modules["multiprocessing.pool"].CLOSE, now() + EXIT_TIMEOUT + 0.5
        notifier.put(None)
        for worker in list(workers):
            worker.join(max(deadline - now(), 0))


PATCHES = {
    "uvicorn.server": (Patch("Server", "shutdown", _uvicorn_shutdown),),
    "billiard.pool": (Patch("Worker", "_do_exit", _celery_exit),),
    # RQ imports a job's module inside `perform_job`, so an `instrument` there comes too late to wrap that.
    "rq.worker": tuple(
        Patch("Worker", method, _rq_job_done) for method in ("perform_job", "handle_job_success", "handle_job_failure")
    ),
    "awslambdaric.lambda_runtime_client": (
        Patch("LambdaRuntimeClient", "wait_next_invocation", _lambda_next),
        Patch("LambdaRuntimeClient", "restore_next", _lambda_snapshot, optional=True),
    ),
    "multiprocessing.pool": (
        Patch("Pool", "__init__", _pool_made, ("_terminate", "_cache", "_pool", "_worker_handler", "_change_notifier")),
    ),
}
