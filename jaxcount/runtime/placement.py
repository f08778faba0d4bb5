"""The one rule that decides whether a job runs on an accelerator.

An accelerator must first compile a job's program, which takes longer than most whole jobs take on a
CPU. So a job goes there only if the user asks, or if it would save more time than it has to spend.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import jax

from jaxcount.runtime import devices
from jaxcount.runtime.threads import num_cores

Function = TypeVar("Function", bound=Callable[..., Any])

_forgone_seconds: dict[Hashable, float] = {}
"""For each program, what it would have saved the jobs so far, and infinity once it is compiled."""


class Job(NamedTuple):
    """Rough costs, in seconds. They need only be right to within a factor of about two.

    Attributes:
        on_one_core: of the work on a CPU.
        most_cores: how many cores can share that work.
        on_device: of the same work on an accelerator, with what the host does for it.
        compiling: of the accelerator's program.
        program: what tells that program from others, if later jobs may share it. A sampler gives
            none, so that its draws never depend on what the process has run before.
    """

    on_one_core: float
    most_cores: float
    on_device: float
    compiling: float
    program: Hashable = None


def is_chosen() -> bool:
    """Whether the user has said where work runs, by JAX's default device or by `spread_over`."""
    return devices.default_device() is not None or devices.current_mesh() is not None


def goes_to_accelerator(job: Job | None) -> bool:
    """The rule. ``None`` is a job that never gains from an accelerator."""
    if not devices.on_accelerator():
        return False
    if is_chosen():
        return True
    if job is None:
        return False
    gain = job.on_one_core / min(job.most_cores, num_cores()) - job.on_device
    if gain <= 0 or job.program is None:
        return gain > job.compiling
    # Many jobs of one program move once they have lost, between them, what compiling would cost.
    _forgone_seconds[job.program] = _forgone_seconds.get(job.program, 0) + gain
    return _forgone_seconds[job.program] > job.compiling


def note_compiled(program: Hashable) -> None:
    """Later jobs of this program need only be quicker on the accelerator."""
    if devices.on_accelerator():
        _forgone_seconds[program] = float("inf")


def on_cpu() -> AbstractContextManager[object]:
    """Run on the CPU whatever the user chose, as a long series of small steps must."""
    cpu = devices.cpu_device() if devices.on_accelerator() else None
    # Under JAX_PLATFORMS=cuda there is no CPU back end, so the work stays where it is.
    return nullcontext() if cpu is None else jax.default_device(cpu)


def placed(
    job: Job | None = None, *, began_on: str | None = None
) -> AbstractContextManager[object]:
    """The context in which to run a job. One that resumes stays on the back end where it began."""
    if began_on is not None and not is_chosen():
        return on_cpu() if began_on == "cpu" else nullcontext()
    return nullcontext() if goes_to_accelerator(job) else on_cpu()


def small_job(function: Function) -> Function:
    """Run a function on the CPU unless the user has chosen a device."""

    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with placed():
            return function(*arguments, **options)

    return wrapped  # type: ignore[return-value]
