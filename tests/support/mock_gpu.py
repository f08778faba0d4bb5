"""A machine that seems to have a GPU. What would run there runs on the CPU, in a GPU's form."""

from contextlib import contextmanager

import jax

from jaxcount.runtime import devices, placement


def pretend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(placement, "_forgone_seconds", {})


def hide_cpu(monkeypatch):
    """As JAX_PLATFORMS=cuda does. JAX's own callbacks then fail too."""
    from jax._src import xla_bridge

    real = xla_bridge.local_devices

    def local_devices(process_index=None, backend=None, **options):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return real(process_index, backend, **options)

    monkeypatch.setattr(jax, "local_devices", local_devices)
    monkeypatch.setattr(xla_bridge, "local_devices", local_devices)


@contextmanager
def programs_on_gpu():
    """A list that gains the name of each program that is prepared for the GPU."""
    names = []

    def listen(event, duration, fun_name=None, **_):
        if event.endswith("jaxpr_to_mlir_module_duration") and devices.on_accelerator():
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
