PYTHON ?= python3
BIN := .venv/bin
EXTRAS := atari,box2d,keras,minari,mujoco,onnx,ray,tables,tensorboard,video
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lowest lint docs pages bench fixtures pin

demo: .venv/.demo
	$(BIN)/brittle audit --preset quick

test: .venv/.dev
	$(BIN)/pytest -n auto --dist loadfile

# The tests, with each dependency at its stated lower bound. Old versions warn of one another.
lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable ".[$(EXTRAS)]"
	$(BIN)/uv pip install --quiet --python .venv/lowest hypothesis playwright pytest pytest-xdist
	.venv/lowest/bin/python -m pytest -n auto --dist loadfile -W ignore

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

# Rewrites docs/options.md and api.pyi from the settings, and docs/papers from the committed results.
pages: .venv/.dev
	$(BIN)/python scripts/pages.py

# Parts and options go in ARGS, as in `make bench ARGS="audits --keep runs"`. ARGS=--help lists them.
bench: .venv/.peers
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Remakes tests/fixtures with the real libraries.
fixtures: .venv/.peers
	$(BIN)/python tests/fixtures/make.py

pin: .venv/.peers
	$(BIN)/python -m pip list --format freeze --exclude brittle --exclude pip --exclude setuptools --exclude torch > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[video]"
	touch $@

.venv/.dev: .venv/.demo
	$(INSTALL) --editable ".[$(EXTRAS)]" --group dev
	touch $@

.venv/.peers: .venv/.dev
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(INSTALL) --group peers
	touch $@
