PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-jax lint bench bench-peers docs pins install-check wheel-check

demo: .venv/installed
	$(BIN)/biozoo compare tiny_cnn tiny_lateral_net cortex_net --out runs/demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

# The layers, models, training and tuning on JAX, in an environment without TensorFlow.
# Compilation dominates these tests, and is faster without optimisations.
test-jax: .venv-jax/installed
	KERAS_BACKEND=jax JAX_DISABLE_MOST_OPTIMIZATIONS=1 .venv-jax/bin/pytest -q \
		tests/layers tests/models tests/inference tests/evaluation/test_attacks.py tests/training/test_steps.py \
		tests/training/test_losses.py tests/tuning/test_any_backend.py tests/test_devices.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy biozoo

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

# DATA contains the directories trashnet, photos-design and photos-test.
bench-peers: .venv/installed-dev .venv-peer/installed
	$(BIN)/python -m benchmarks --data "$(or $(DATA),$(error pass DATA=DIRECTORY))"

docs: .venv/installed-dev
	$(BIN)/python -m training.tables
	$(BIN)/python -m docs.tools.reference
	$(BIN)/python -m docs.tools.tutorial
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --quiet

# Upgrades constraints.txt to the latest versions that pyproject.toml allows.
pins: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $(PYTHON_VERSION) \
		pyproject.toml --extra onnx --extra litert --extra jax --group dev --output-file constraints.txt

install-check: | $(BIN)/uv
	bash tests/install_check.sh full

wheel-check: | $(BIN)/uv
	bash tests/install_check.sh quick

# The first interpreter of the required version, whatever `python3` is. `make PYTHON=...` overrides the search.
PYTHON ?= $(shell for python in python$(PYTHON_VERSION) python3 "$$(uv python find $(PYTHON_VERSION) 2>/dev/null)"; do \
	"$$python" --version 2>/dev/null | grep -q "^Python $(PYTHON_VERSION)\." && echo "$$python" && break; done)
PYTHON_ERROR := biozoo needs Python $(PYTHON_VERSION), the latest that TensorFlow supports: \
	run `uv python install $(PYTHON_VERSION)`, or install it from python.org

# This file is missing from an environment of any other Python version, which is then replaced.
$(BIN)/python$(PYTHON_VERSION):
	"$(or $(PYTHON),$(error $(PYTHON_ERROR)))" -m venv --clear .venv

# uv installs in seconds what takes pip minutes.
$(BIN)/uv: | $(BIN)/python$(PYTHON_VERSION)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

# Without bytecode, importing TensorFlow can take twice as long.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
PINS := --constraints constraints.txt --build-constraints constraints.txt

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) $(PINS) --python .venv --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) $(PINS) --python .venv --editable '.[onnx,litert]' --group dev
	touch $@

.venv-jax/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-jax
	printf 'tensorflow\ntensorflow-text\n' > .venv-jax/excludes.txt
	$(INSTALL) $(PINS) --python .venv-jax --excludes .venv-jax/excludes.txt --editable '.[jax]' --group test
	touch $@

.venv-peer/installed: benchmarks/peer/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-peer
	$(INSTALL) --python .venv-peer --requirements $<
	touch $@
