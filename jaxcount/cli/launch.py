"""Running a command as one of several processes, under ``jax.distributed``."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple

_SILENT_SECONDS = 30
_LOOPBACK = ("localhost:", "127.0.0.1:", "[::1]:")


class Launch(NamedTuple):
    """How several processes find each other.

    Whatever is None is read from the scheduler's environment.
    """

    coordinator: str | None
    num_processes: int | None
    process_id: int | None


launch: Launch | None = None
"""Set by the options that come before the command."""


def _connect(launch: Launch) -> None:
    import jax

    options: dict[str, Any] = {"heartbeat_timeout_seconds": _SILENT_SECONDS}
    if None not in launch:
        if not 0 <= launch.process_id < launch.num_processes:  # type: ignore[operator]
            raise ValueError("--process-id must be below --num-processes.")
        options["cluster_detection_method"] = "deactivate"
    elif "SLURM_STEP_NODELIST" in os.environ:
        options["cluster_detection_method"] = "slurm"
    else:
        raise ValueError("Outside srun, give --coordinator, --num-processes and --process-id.")
    if (launch.coordinator or "").startswith(_LOOPBACK):  # JAX would listen on every interface
        options["coordinator_bind_address"] = launch.coordinator
    # Gloo announces its connections on the standard output, where they would spoil the result.
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, buffering=1)
    os.dup2(2, 1)
    jax.distributed.initialize(*launch, **options)


@contextmanager
def on_all_devices() -> Iterator[None]:
    """Every accelerator, and every process, of which only the first prints a result."""
    import jax

    from jaxcount.numerics.devices import is_leader, spread_over

    if launch is not None and not jax.distributed.is_initialized():
        _connect(launch)
    wanted = launch is not None or jax.default_backend() != "cpu"
    with spread_over(jax.devices()[: None if wanted else 1]), open(os.devnull, "w") as nowhere:
        with redirect_stdout(sys.stdout if is_leader() else nowhere):
            yield
        together()


def together() -> None:
    """Wait for the other processes. It fails if one has died."""
    if launch is not None:
        from jax.experimental.multihost_utils import sync_global_devices

        sync_global_devices("jaxcount")


def abandon() -> None:
    """End this process at once after an error.

    An ordinary exit would wait for the others, and they for this one.
    """
    if launch is not None:
        sys.stderr.flush()
        os._exit(1)
