from contextlib import contextmanager

import jax


@contextmanager
def compilations():
    """A list that gains the name of each program compiled."""
    events = []

    def listen(event, duration, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            events.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
