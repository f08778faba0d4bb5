PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-slow notebooks docs lint peers benchmark gpu gpu-compile

install: $(VENV)/installed

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The demo needs none of the extras.
$(BIN)/jaxcount: | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .

demo: $(BIN)/jaxcount
	$(BIN)/jaxcount demo

# Each worker holds its compiled programs, 3 GB or more, so their number is capped.
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

# The slow tests and the notebooks run the loops as users get them, with no bounds checked.
test: install
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

# Add INPLACE=--inplace to keep their outputs. The slowest goes first, so that no core ends idle.
NOTEBOOKS := notebooks/04-numpyro.ipynb $(filter-out notebooks/04-%,$(wildcard notebooks/*.ipynb))
notebooks: export JAX_COMPILATION_CACHE_DIR := $(CURDIR)/.pytest_cache/notebooks
notebooks: install
	echo $(NOTEBOOKS) | PATH="$(abspath $(BIN)):$$PATH" xargs -n 1 -P 2 jupyter execute $(INPLACE)

docs: install
	$(BIN)/mkdocs build --strict

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# With the machine's own Python, which needs our dependencies, pytest, pytest-xdist, mpmath and
# Hypothesis. It installs and fetches nothing. The two time limits add up to under ten minutes.
GPU_TESTS := runtime/test_accelerator processes/test_matrix_density
RESULTS ?= gpu-results.txt
gpu: SHELL := bash
gpu: export PYTHONPATH := $(CURDIR)
gpu: export PYTHONUNBUFFERED := 1
# Another plug-in's warning would be an error, and stop pytest before it starts.
gpu: export PYTEST_DISABLE_PLUGIN_AUTOLOAD := 1
gpu: export PYTEST_PLUGINS := xdist.plugin
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu: export COMPILE_AS_USERS_DO := 1
gpu:
	$(PYTHON) -c "import jax; print(jax.devices('gpu'))"
	set -o pipefail; ( \
		timeout --verbose --kill-after 5 300 $(PYTHON) benchmarks/accelerator.py $(DATA); first=$$?; \
		timeout --verbose --kill-after 10 --signal INT 270 $(PYTHON) -m pytest --verbose --dist worksteal \
			--numprocesses auto --maxprocesses 14 $(GPU_TESTS:%=tests/%.py) && exit $$first \
	) 2>&1 | tee "$(RESULTS)"

# JAX's CUDA plug-in needs Python 3.12 or newer, and no GPU. Add JOBS="fit topics" for only those.
CUDA_VENV ?= .venv-cuda
CUDA_JAX := 0.11.2
$(CUDA_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet --editable . jax==$(CUDA_JAX) \
		jax-cuda13-pjrt==$(CUDA_JAX) jax-cuda13-plugin==$(CUDA_JAX) nvidia-cuda-nvcc nvidia-nvvm
	touch $@

gpu-compile: $(CUDA_VENV)/installed
	JAX_PLATFORMS=cpu $(CUDA_VENV)/bin/python benchmarks/gpu_programs.py $(JOBS)

peers: install
	$(if $(DATA),,$(error Give the data folder, as in: make benchmark DATA=path))
	$(BIN)/python -m pip install --quiet --editable '.[benchmarks]'

# Add BENCHMARKS="speed classifier" for only those.
BENCHMARKS := speed first_call fits density mixing classifier accuracy learning_curves \
	topic_defaults topic_quality clusters sequences discovery diversity differences marked
benchmark: peers
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py "$(DATA)" || exit; done
