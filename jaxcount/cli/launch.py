"""Running a command as one of several processes, under ``jax.distributed``."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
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


def _gpus_of_task(environment: Mapping[str, str]) -> list[int] | None:
    """This Slurm task's share of the GPUs that it can see. JAX's default is one for each task."""
    visible = len(re.findall("[^,]+", environment.get("CUDA_VISIBLE_DEVICES", "")))
    # "4(x2),1" means two nodes with four tasks each, and then a node with one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    if not visible or not runs or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    tasks_by_node = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
    share = visible // tasks_by_node[int(environment["SLURM_NODEID"])]
    if not share or "SLURM_GPUS_PER_TASK" in environment:  # Slurm has divided them already.
        return list(range(visible))
    first = share * int(environment["SLURM_LOCALID"])
    return list(range(first, first + share))


def _connect(launch: Launch) -> None:
    import jax

    options: dict[str, Any] = {"heartbeat_timeout_seconds": _SILENT_SECONDS}
    if None not in launch:
        if not 0 <= launch.process_id < launch.num_processes:  # type: ignore[operator]
            raise ValueError("--process-id must be below --num-processes.")
        options["cluster_detection_method"] = "deactivate"
    elif "SLURM_STEP_NODELIST" in os.environ:
        options["cluster_detection_method"] = "slurm"
        options["local_device_ids"] = _gpus_of_task(os.environ)
    else:
        raise ValueError("Outside srun, give --coordinator, --num-processes and --process-id.")
    if (launch.coordinator or "").startswith(_LOOPBACK):  # JAX would listen on every interface
        options["coordinator_bind_address"] = launch.coordinator
    # Gloo announces its connections on the standard output, where they would spoil the result.
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, buffering=1)
    os.dup2(2, 1)
    # That service would catch SIGTERM, and the job would run on until it was killed.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(*launch, **options)


@contextmanager
def on_all_devices(*, uses_jax: bool) -> Iterator[None]:
    """Use every process and, if the user chose that platform, every accelerator.

    Only the first process prints a result.
    """
    import jax

    from jaxcount.runtime.devices import is_leader, on_accelerator, spread_over
    from jaxcount.runtime.forks import share_gpu_memory
    from jaxcount.runtime.placement import is_chosen

    share_gpu_memory()
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):  # Sequential work is far quicker there.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    if launch is None and not uses_jax:
        yield
        return
    if launch is not None and not jax.distributed.is_initialized():
        _connect(launch)
    spreads = launch is not None or (is_chosen() and on_accelerator())
    with spread_over() if spreads else nullcontext(), open(os.devnull, "w") as nowhere:
        with redirect_stdout(sys.stdout if is_leader() else nowhere):
            yield
        together()


def require_one_process(command: str) -> None:
    if launch is not None:
        raise ValueError(
            f"{command} runs its chains on the cores of one process, so start only one."
        )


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
