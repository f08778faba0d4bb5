"""JAX in worker processes, which may have been forked and may share a GPU.

JAX's threads do not survive a fork, so a child that ran its programs would hang. In such a child,
JAX raises an error as soon as it prepares a program for our code. Our compiled loops still run, and
a user's own use of JAX is left alone.

The package imports this module at once, to hear of every fork. So it must not import JAX.
"""

import os
import sys
from traceback import walk_stack

_had_started = False
_is_forked = False


def share_gpu_memory() -> None:
    """Take GPU memory as it is needed. By default, each process would reserve 75% of it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def note_start() -> None:
    """Call this before JAX's back end may start, so that worker processes can share a GPU."""
    import multiprocessing

    if multiprocessing.parent_process() is not None:
        share_gpu_memory()


def is_forked() -> bool:
    """Whether this process was forked after JAX started."""
    return _is_forked


def refuse_if_forked() -> None:
    """Call this before ``jax.device_put``, which can hang too, and prepares no program."""
    note_start()
    if is_forked():
        raise RuntimeError(
            "This needs JAX, which hangs in a process that was forked after it started. Start "
            "workers with multiprocessing.get_context('spawn'), or load the model after the fork."
        )


def _refuse_our_programs(event: str, *_: object, **__: object) -> None:
    if event.startswith("/jax/core/compile/"):
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
        if any(module.startswith("jaxcount.") for module in modules):
            refuse_if_forked()


def _before_fork() -> None:
    global _had_started
    # JAX has no public way to ask this without starting the back end.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _had_started = bridge is not None and bridge.backends_are_initialized()


def _in_child() -> None:
    global _is_forked
    if _had_started and not _is_forked:
        import jax

        _is_forked = True
        jax.monitoring.register_scalar_listener(_refuse_our_programs)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
