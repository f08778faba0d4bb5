import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

import jaxcount as jc
from jaxcount.cli import runtime
from jaxcount.cli.app import app

# Most of a run is compilation. LLVM is told to hurry, and what it makes is kept for other modules,
# child processes and later runs. The notebooks and `make gpu` compile as users do.
HURRIES = "COMPILE_AS_USERS_DO" not in os.environ
if HURRIES:
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
        " --xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1"
        # These passes only speed programs up. Those that rewrite arithmetic still run.
        " --xla_disable_hlo_passes="
        "while-loop-invariant-code-motion,simplify-while-loops,cpu-parallel-task-assigner"
    )
    if jax.__version_info__ < (0, 11):  # its older code generator takes half the time
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
for name, value in {
    "jax_disable_most_optimizations": HURRIES,
    "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"),
    "jax_persistent_cache_min_compile_time_secs": 0.05,  # Writing a smaller one costs more.
}.items():
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)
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


def pytest_collection_finish():
    # Tracing makes millions of objects, and each full collection would walk every module again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def optimised():
    """For tests that run their programs for longer than those take to compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", HURRIES)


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
    maps = Path("/proc/self/maps")
    if not maps.exists() or maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


# Collecting its doctests would import it, and so register its process for every test.
collect_ignore = ["support/toy_process.py"]
