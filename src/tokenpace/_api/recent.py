"""`recent`: how this process's latest calls went."""

from .. import _runtime
from .._clock import now
from .._core.recent import Recent
from .._export.text import clean


def recent(seconds: float = 300, *, model: str | None = None, provider: str | None = None, **labels: object) -> Recent:
    """Describes the calls that ended in the last `seconds`, of this process's newest 10,000. Safe from any thread.

    Args:
        model: Only calls that asked for this model.
        provider: Only calls to this provider, as `gen_ai.provider.name` has it.
        labels: Only calls with these labels. None stands for a call without that label.
    """
    if not seconds >= 0:
        raise ValueError(f"seconds must be 0 or more, not {seconds!r}")
    if not (runtime := _runtime.current):
        return Recent()
    wanted = {name: None if value is None else clean(value) for name, value in labels.items()}
    return runtime.recent.select(now() - seconds, model, provider, wanted)
