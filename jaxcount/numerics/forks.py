"""JAX's threads do not survive a fork, so a child that ran its programs would wait for ever."""

import os

_started_in: int | None = None


def note_start() -> None:
    """Record that JAX's back end may have started, so that a forked child can be refused."""
    global _started_in
    _started_in = _started_in or os.getpid()


def refuse_if_forked() -> None:
    note_start()
    if _started_in != os.getpid():
        raise RuntimeError(
            "This needs JAX, which hangs in a process that was forked after it started. Start "
            "workers with multiprocessing.get_context('spawn'), or load the model after the fork."
        )
