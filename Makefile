PYTHON ?= python3
VENV := .venv
READY := $(VENV)/.ready
NOTEBOOKS = $(shell find nbs -name '*.ipynb' -not -path '*/.*')
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Spelt out, because some versions of make look for a command before they apply PATH.
BIN := $(VENV)/bin

.PHONY: setup demo test test-all check export sync outputs lab docs figures reproduce bench

setup: $(READY)

$(READY): settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[notebooks,dev,remote,diffusers,slurm]"
	touch $@

demo: $(READY)
	$(BIN)/vlmuq run --dataset demo --budget quick

check: $(READY)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: check
	$(BIN)/pytest
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test --n-workers 2

test-all: check
	$(BIN)/pytest -m ""
	$(BIN)/nbdev-test --n-workers 0 --flags slow

# Notebooks and the scripts in paired/: the newer of each pair wins.
sync: $(READY)
	$(BIN)/jupytext --quiet --sync $(NOTEBOOKS)

export: $(READY)
	if [ -d paired ]; then $(MAKE) sync; fi
	$(BIN)/ruff format nbs
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	$(BIN)/python docs/finish.py

outputs: export
	$(BIN)/nbdev-test --n-workers 0 --save
	$(BIN)/nbdev-clean

lab: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[lab]"
	$(BIN)/jupyter lab nbs

docs: $(READY)
	@command -v quarto > /dev/null || { echo "make docs needs Quarto: https://quarto.org"; exit 1; }
	PYTHONPATH="$(CURDIR)" $(BIN)/nbdev-docs
	$(BIN)/python docs/finish.py --site

figures: $(READY)
	$(BIN)/vlmuq figures params

reproduce: $(READY)
	mkdir -p runs
	for file in params/*.yaml; do \
		$(BIN)/papermill nbs/run_experiment.ipynb "runs/$$(basename "$$file" .yaml).ipynb" -f "$$file" || exit; \
	done
	$(MAKE) figures

bench: $(READY)
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.laplace
	$(BIN)/python -m benchmarks.encoding
