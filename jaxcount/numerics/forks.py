"""JAX in worker processes, which may have been forked and may share a GPU."""

import multiprocessing
import os

_started_in: int | None = None


def share_gpu_memory() -> None:
    """Take GPU memory as it is needed. By default, each process would reserve 75% of it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def note_start() -> None:
    """Call this before JAX's back end may start, so that a forked child can be refused."""
    global _started_in
    if _started_in is None and multiprocessing.parent_process() is not None:
        share_gpu_memory()
    _started_in = _started_in or os.getpid()


def refuse_if_forked() -> None:
    """JAX's threads do not survive a fork, so a child that ran its programs would hang."""
    note_start()
    if _started_in != os.getpid():
        raise RuntimeError(
            "This needs JAX, which hangs in a process that was forked after it started. Start "
            "workers with multiprocessing.get_context('spawn'), or load the model after the fork."
        )
