# The version in .python-version, or else the default one. That is asked for from the root folder,
# because here pyenv would start no other version; and never from .venv, which may be out of date.
WHERE := -c 'import sys; print(sys.executable)' 2> /dev/null
OUTER_PATH := $(subst $(CURDIR)/.venv/bin:,,$(PATH))
PYTHON ?= $(shell PATH='$(OUTER_PATH)'; python$$(cat .python-version) $(WHERE) || (cd / && python3 $(WHERE)))
EXTRAS := notebooks,dev,remote,diffusers,slurm,onnx
VENV := .venv
READY := $(VENV)/.ready
NOTEBOOKS = $(shell find nbs -name '*.ipynb' -not -path '*/.*')
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Spelt out, because some versions of make look for a command before they apply PATH.
BIN := $(VENV)/bin

.PHONY: setup lock demo test test-code test-notebooks test-all check export sync outputs lab docs figures reproduce bench gpu-check

setup: $(READY)

# An environment of another Python version is started afresh.
$(READY): requirements.txt settings.ini setup.py pyproject.toml .python-version
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 14) and "vlmuq needs Python 3.14 or later.")'
	[ "$$($(BIN)/python -V 2>&1)" = "$$("$(PYTHON)" -V)" ] || "$(PYTHON)" -m venv --clear $(VENV)
	$(BIN)/python -m pip install --only-binary :all: --constraint requirements.txt --editable ".[$(EXTRAS)]"
	touch $@

lock: $(READY)
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal \
		--python $(BIN)/python --python-version $$(cat .python-version) --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.txt

demo: $(READY)
	$(BIN)/python -m demo

check: $(READY)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Side by side, so that no core waits for mypy or for the last slow test.
test: $(READY)
	$(MAKE) --jobs 3 --keep-going --no-print-directory check test-code test-notebooks

test-code: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 10

test-notebooks: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python tests/run_notebooks.py --n-workers 2

test-all: check
	$(BIN)/pytest -m ""
	$(BIN)/python tests/run_notebooks.py --n-workers 0 --flags slow

# Notebooks and the scripts in paired/: the newer of each pair wins.
sync: $(READY)
	$(BIN)/jupytext --quiet --sync $(NOTEBOOKS)

export: $(READY)
	if [ -d paired ]; then $(MAKE) sync; fi
	$(BIN)/ruff format nbs
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	$(BIN)/python -m docs.headlines
	$(BIN)/python docs/finish.py
	$(BIN)/python -m docs.reference

outputs: export
	$(BIN)/python tests/run_notebooks.py --n-workers 0 --save
	$(BIN)/nbdev-clean

lab: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable ".[lab]"
	$(BIN)/jupyter lab nbs

docs: $(READY)
	@command -v quarto > /dev/null || { echo "make docs needs Quarto: https://quarto.org"; exit 1; }
	$(BIN)/python -m docs.reference
	PYTHONPATH="$(CURDIR)" $(BIN)/nbdev-docs
	$(BIN)/python docs/finish.py --site

figures: $(READY)
	$(BIN)/vlmuq figures params
	$(BIN)/python -m docs.headlines
	$(BIN)/python docs/finish.py

reproduce: $(READY)
	mkdir -p runs
	for file in params/*.yaml; do \
		$(BIN)/papermill nbs/run_experiment.ipynb "runs/$$(basename "$$file" .yaml).ipynb" -f "$$file" || exit; \
	done
	$(MAKE) figures

bench: $(READY)
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.labels
	$(BIN)/python -m benchmarks.review
	$(BIN)/python -m benchmarks.laplace
	$(BIN)/python -m benchmarks.agreement
	$(BIN)/python -m benchmarks.less_work
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.second_encoder

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check
