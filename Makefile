PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv installs many times faster than pip, and is itself installed by pip.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --compile-bytecode

.PHONY: demo test lint chaos constraints

demo: $(VENV)/.demo
	@$(BIN)/modelfleet demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The long chaos run. `make chaos SEED=7 JOBS=100000` varies it.
chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos.run $(if $(SEED),--seed $(SEED)) $(if $(JOBS),--jobs $(JOBS))

# Pins every dependency anew. Versions that constraints.txt already holds stay, unless UPGRADE=1.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate --no-header \
		$(if $(UPGRADE),--upgrade) --output-file constraints.txt pyproject.toml

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing modelfleet[$*] into $(VENV)"
	@$(INSTALL) --editable '.[$*]'
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.14.0
