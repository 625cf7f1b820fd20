# Every target does its own set-up, in .venv, and needs only Python 3.15.

PYTHON ?= python3
VENV ?= .venv
HTTP ?= 127.0.0.1:8080
ARGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
PINS := pyproject.toml constraints.txt

# Otherwise each process that a test or a benchmark starts would compile all its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint format kafka bench chaos pins

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-7s %s\n", $$1, $$2 }'

demo: $(VENV)/.has-drumlin ## Cluster a generated stream, with the dashboard
	$(BIN)/drumlin demo --http $(HTTP) $(ARGS)

# Four workers keep two cores busy, since many tests wait for servers.
test: $(VENV)/.has-dev $(VENV)/.has-kernels ## Run the tests
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.has-dev ## Check style, types, the direction of imports and the declared dependencies
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/deptry models service

format: $(VENV)/.has-dev ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

kafka: $(VENV)/.has-dev ## Run a throw-away Kafka broker on 127.0.0.1:9092 (needs Java and Maven)
	$(BIN)/python -m testkit.servers $(ARGS)

bench: $(VENV)/.has-peers ## Measure speed beside the peers
	$(BIN)/python -m benchmarks.speed $(ARGS)

chaos: $(VENV)/.has-dev ## Inject faults into a run on real Kafka and Redis
	$(BIN)/python -m benchmarks.chaos $(ARGS)

pins: | $(BIN)/uv ## Update constraints.txt from pyproject.toml (ARGS=--upgrade takes newer versions)
	$(BIN)/uv pip compile --quiet --universal --no-annotate --custom-compile-command "make pins" \
		pyproject.toml --all-extras --group dev --output-file constraints.txt $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Drumlin needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

$(VENV)/.has-drumlin: $(PINS) | $(BIN)/uv
	HATCH_BUILD_NO_HOOKS=1 $(INSTALL) --constraints constraints.txt --editable .
	@touch $@

# Otherwise each test worker would compile the same kernels.
$(VENV)/.has-kernels: $(VENV)/.has-drumlin
	$(BIN)/python -m drumlin.service.cli.precompile
	@touch $@

$(VENV)/.has-dev: $(VENV)/.has-drumlin
	$(INSTALL) --constraints constraints.txt --group dev
	@touch $@

$(VENV)/.has-peers: $(VENV)/.has-dev
	$(INSTALL) --group peers
	@touch $@
