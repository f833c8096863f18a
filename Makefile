PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Workers import a great deal at start-up, which is several times slower without bytecode.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable
OTHER := $(abspath $(VENV))/other-python
# tests/conftest.py says which tests stay in one process, so that they share their servers.
IN_PARALLEL := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

export DO_NOT_TRACK = 1
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test test-slow drills simulations lint options wheel bench clean

demo: $(VENV)/.installed
	$(BIN)/daskforest demo

# The tests start many processes, and none should have to compile the package again.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q daskforest
	$(IN_PARALLEL) -m "not slow" $(ARGS)

# Kernels for other processors and with every index checked, another Python, and a model server.
test-slow: export DASKFOREST_OTHER_PYTHON = $(OTHER)/bin/python
test-slow: $(VENV)/.installed-dev $(OTHER)/.installed
	$(BIN)/python -m compileall -q daskforest
	$(IN_PARALLEL) -m slow $(ARGS)

drills: $(VENV)/.installed-dev
	$(BIN)/pytest tests/drills $(ARGS)

simulations: $(VENV)/.installed-dev
	$(BIN)/pytest tests/simulations $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the option reference from daskforest/config/.
options: $(VENV)/.installed
	$(BIN)/python -m tests.option_reference

# Builds dist/, and proves the wheel in an environment of its own.
wheel: | $(BIN)/uv
	UV=$(abspath $(BIN))/uv PYTHON=$(abspath $(BIN))/python .ci/wheel

# An installed package has its bytecode, as the peers do.
bench: $(VENV)/.installed-bench
	$(BIN)/python -m compileall -q daskforest
	$(BIN)/python -m tests.benchmarks $(ARGS)

clean:
	rm -rf $(VENV) dist

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# Dask on another minor version of Python, if this machine has one.
$(OTHER)/.installed: $(VENV)/.installed-dev
	UV=$(abspath $(BIN))/uv PYTHON=$(abspath $(BIN))/python .ci/other-python $(OTHER)

$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[$*]'
	touch $@
