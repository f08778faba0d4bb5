import gc

import jax
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

import jaxcount as jc
from jaxcount.cli import runtime
from jaxcount.cli.app import app

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def cpu():
    """For tests that call sequential kernels themselves."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A command line, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "_enable_compilation_cache", lambda: None)
    return lambda command: CliRunner().invoke(app, command.split())


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="counts.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return jc.read_counts(tmp_path / name, **options)

    return write_and_read


@pytest.fixture(scope="module", autouse=True)
def _drop_compiled_programs():
    """Each takes hundreds of memory mappings, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()
    gc.collect()
