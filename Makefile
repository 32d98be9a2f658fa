PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo docs test test-slow lint wheel-check peers accelerator clean

demo: $(VENV)/.installed
	$(BIN)/drbm-gp demo

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

# The manual with its reference, in build/site. A broken link is an error.
docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.installed
	bash .ci/wheel $(BIN)/python

# First install ".[cuda]" or ".[tpu]" into $(VENV), or name another Python as RUN. The tables are written even if a part
# fails. `make accelerator FLAGS=--tiny OUT=runs` tries the command on a CPU.
RUN ?= $(BIN)/python
accelerator: OUT = experiments/results
accelerator:
	$(RUN) -m experiments.benchmarks.accelerator --out=$(OUT) $(FLAGS); status=$$?; \
		$(RUN) -m experiments.report && exit $$status

peers:
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet -r experiments/benchmarks/peers.txt

clean:
	rm -rf $(VENV) .peers build *.egg-info .*_cache .hypothesis

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
