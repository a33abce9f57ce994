PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-parity/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test test-all lint parity bench figures stub docs tutorial wheel-check

install: .venv/installed

demo: install
	$(BIN)/maml-analysis study demo --out runs/demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

parity: .venv-parity/installed
	$(PEERS)/pytest --numprocesses 2 --dist worksteal tests/parity/test_*.py

bench: .venv-parity/installed
	$(PEERS)/python $(INSTALL) pytorch-cka==1.1.3 ckatorch==1.0.3 seaborn
	$(PEERS)/python $(INSTALL) --no-deps torch-cka==0.21
	$(PEERS)/python -m benchmarks $(if $(ONLY),--only $(ONLY))

figures: install
	$(BIN)/maml-analysis figures results

stub: install
	$(BIN)/python scripts/write_stub.py

docs: install
	$(BIN)/python scripts/write_reference.py

# The notebook runs in a folder of its own, so that its runs do not pile up.
tutorial: install
	folder=$$(mktemp -d) && cp docs/tutorial.ipynb $$folder && \
		PATH=$(CURDIR)/$(BIN):$$PATH jupyter-execute $$folder/tutorial.ipynb && rm -r $$folder

wheel-check: install
	bash .ci/check-wheel $(BIN)/python

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@

# learn2learn's shipped C sources do not compile on Python 3.11, so Cython must write them again.
.venv-parity/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-parity
	$(PEERS)/python $(INSTALL) --editable . pytest pytest-xdist hypothesis cherry-rl==0.2.0 \
		gym==0.25.2 six distributed stable-baselines3==2.9.2 sb3-contrib==2.9.2 \
		transformers==5.27.1 timm==1.0.32 peft==0.22.0 higher==0.2.1 loralib==0.1.2
	CYTHON_FORCE_REGEN=1 CFLAGS=-O0 $(PEERS)/python $(INSTALL) --no-deps --use-pep517 \
		-C--build-option=build_ext learn2learn==0.2.0
	touch $@
