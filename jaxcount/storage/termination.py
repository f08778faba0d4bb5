"""Removing half-written files when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

# Windows has no SIGHUP.
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_unfinished: set[Path] = set()


def _remove_and_end(number: int, frame: FrameType | None) -> None:
    """Remove the files, and then let the signal end the process as it would have."""
    for path in list(_unfinished):
        with suppress(OSError):
            path.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def removed_if_terminated(path: Path) -> Iterator[None]:
    """Remove a file if SIGTERM or SIGHUP ends the process inside this context.

    By default, those signals end it without running any ``finally`` clause. They are caught only
    here, since elsewhere a handler would wait for compiled code to return.
    """
    # Only the main thread may set handlers, and a program's own handlers are left alone.
    caught = []
    if threading.current_thread() is threading.main_thread():
        caught = [number for number in _SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    _unfinished.add(path)
    for number in caught:
        signal.signal(number, _remove_and_end)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
        _unfinished.discard(path)
