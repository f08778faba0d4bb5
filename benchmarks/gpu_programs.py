"""Compile the GPU's programs for an H100 on a machine that has none, and describe each.

Every job runs on the CPU, in the form that it would take on a GPU. Each program that it calls is
also compiled by JAX's CUDA plug-in, which `make gpu-compile` installs. No kernel is run.
"""

import argparse
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import perf_counter, process_time
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
from accelerator import drawn_classes
from common import PUBLISHED
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

import jaxcount as jc
from jaxcount.runtime import devices

# The figures of the card, as XLA describes it.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3"
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0" cub_version: "3.1.2"
}
"""


class Compiler:
    """Wraps the package's programs, so that each is compiled for the card when first called."""

    def __init__(self) -> None:
        topology = topologies.get_topology_desc(
            "h100", "cuda", target_config=H100, topology="1x1x1"
        )
        self.sharding = SingleDeviceSharding(topology.devices[0])
        self.job = ""
        self.seen: set[tuple] = set()

    def watch_package(self) -> None:
        for name in jc.__all__:
            getattr(jc, name)
        import_module("jaxcount.inference.mode")
        modules = [module for name, module in sys.modules.items() if name.startswith("jaxcount.")]
        for module in modules:
            for name, value in list(vars(module).items()):
                if isinstance(value, type(jax.jit(abs))):
                    setattr(module, name, self.watched(value))

    def watched(self, program: Any) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            leaves, structure = jax.tree.flatten((arguments, options))
            is_inner = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
            if self.job and not is_inner and devices.on_accelerator():
                on_card = [self._on_card(leaf) for leaf in leaves]
                signature = program, structure, str(on_card)
                if signature not in self.seen:
                    self.seen.add(signature)
                    self._describe(program, *jax.tree.unflatten(structure, on_card))
            return program(*arguments, **options)

        return call

    def _on_card(self, leaf: object) -> object:
        if not isinstance(leaf, np.ndarray | np.generic | jax.Array):
            return leaf
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct(leaf.shape, dtype, sharding=self.sharding)

    def _describe(self, program: Any, arguments: tuple, options: dict) -> None:
        start = perf_counter()
        processor_start = process_time()
        compiled = program.lower(*arguments, **options).compile()
        seconds = perf_counter() - start
        processor_seconds = process_time() - processor_start

        text = compiled.as_text()
        kernels = len(re.findall(r" (?:fusion|custom-call)\(.*(?:kind=|custom_call_target)", text))
        loops = [line for line in text.splitlines() if " while(" in line]
        # After each trip of any other loop, the host must wait to learn whether it goes on.
        open_loops = sum("known_trip_count" not in line for line in loops)
        megabytes = compiled.memory_analysis().temp_size_in_bytes / 1e6
        print(
            f"{self.job:28} {program.__name__:22} {seconds:7.1f} {processor_seconds:7.1f} "
            f"{megabytes:7.0f} {kernels:7} {len(loops):5} {open_loops:5}",
            flush=True,
        )


def jobs(compiler: Compiler) -> dict[str, Callable[[], Callable[[], object]]]:
    """Each entry prepares its job, and returns the work whose programs are described."""
    counts, labels = drawn_classes(2_000, 240, 61_188, 0)
    one_class = counts[labels == 0]
    brief = {"num_warmup": 1, "num_samples": 20}

    def scoring(dtype: str, **settings: Any) -> Callable[[], object]:
        model = jc.NaiveBayes(random_state=0, **settings).fit(counts, labels)
        return lambda: list(jc.score_batches(model, [counts], dtype=dtype))

    def topics() -> Callable[[], object]:
        model = jc.TopicModel(sampler="blocked", smoothing=0.05, num_sweeps=2, random_state=0)
        return partial(model.fit, counts, heldout=counts)

    def density() -> Callable[[], object]:
        def log_prob(mass: jax.Array, prepared: object) -> jax.Array:
            return jc.GNBP(mass, 1.0, logits=mass * np.ones(100)).log_prob(prepared)

        gradient = compiler.watched(jax.jit(jax.grad(log_prob)))
        return partial(gradient, np.float32(1), jc.prepare(one_class))

    def partition() -> Callable[[], object]:
        def step(key: jax.Array, items: jax.Array) -> object:
            prior = jc.ChineseRestaurantProcess(1.0, size=len(items))
            kernel = jc.PartitionGibbs(prior, items, log_marginal=lambda n, x: x**2 / (n + 1))
            return kernel.step(key, kernel.init(key))

        def work() -> None:
            # The call that raises when clusters run out cannot be lowered without a real GPU.
            with jax.enable_x64(True), patch("jax.debug.callback", return_value=None):
                compiler.watched(jax.jit(step))(jax.random.key(0), np.linspace(0, 1, 300))

        return work

    def fit(*arguments: Any, **settings: Any) -> Callable[[], Callable[[], object]]:
        return lambda: partial(jc.fit, one_class, *arguments, **brief, **settings)

    classifier = jc.NaiveBayes(num_warmup=1, num_samples=1, random_state=0)
    return {
        "scorer, float32": partial(scoring, "float32"),
        "scorer, float64": partial(scoring, "float64"),
        "scorer, published rule": partial(scoring, "float64", **PUBLISHED),
        "fit": fit(),
        "fit, NBP": fit("nbp"),
        "fit, BNBP": fit("bnbp"),
        "fit with a discount": fit(discount="infer"),
        "fit, marked GNBP": fit("mgnbp", discount="infer"),
        "NaiveBayes.fit": lambda: partial(classifier.fit, counts, labels),
        "topics": topics,
        "feature_effects": lambda: partial(jc.feature_effects, counts[:200], labels[:200] < 10),
        "log_predictive": lambda: partial(jc.fit(one_class, **brief).log_predictive, one_class),
        "density and gradient": density,
        "PartitionGibbs": partition,
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("jobs", nargs="*", help="the names of some jobs; by default, all")
    chosen = options.parse_args().jobs
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    compiler = Compiler()
    compiler.watch_package()
    real_platform = devices.platform
    print(f"JAX {jax.__version__}. An open loop has no fixed number of trips.")
    print(f"{'job':28} {'program':22} seconds   CPU s      MB kernels loops  open")
    for name, prepare in jobs(compiler).items():
        if chosen and name not in chosen:
            continue
        compiler.job = ""
        devices.platform = real_platform
        work = prepare()
        jax.clear_caches()
        compiler.job = name
        devices.platform = lambda: "gpu"
        with jax.default_device(jax.devices()[0]):  # A job goes where it is sent, however small.
            work()


if __name__ == "__main__":
    main()
