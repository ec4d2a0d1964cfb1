PYTHON ?= python3
BIN := .venv/bin
BRITTLE := "$(abspath $(BIN))/brittle"
EXTRAS := atari,box2d,keras,minari,mujoco,onnx,ray,tables,tensorboard,video
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SITE := import site; print(site.getsitepackages()[0])

# Every worker process would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lowest lint docs pages bench fixtures pin

demo: .venv/.demo
	mkdir -p demo
	cd demo && $(BRITTLE) train ppo --env CartPole-v1 --steps 60000 --out agent.safetensors
	cd demo && $(BRITTLE) audit agent.safetensors --preset quick
	cd demo && $(BRITTLE) harden agent.safetensors --preset quick --out sturdier
	cd demo && $(BRITTLE) audit sturdier/agent.safetensors --preset quick --only perturb --out gate \
		--feature-bounds 0.05,0.05,0.01,0.3 --epsilons 1 --require 'clean_return>=475' --require 'return[epsilon=1]>=450'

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

# Rewrites the reference pages and api.pyi from the code, and the manual's tables from the rows in results.
pages: .venv/.dev
	$(BIN)/python scripts/pages.py

# Parts and options go in ARGS, as in `make bench ARGS="audits --keep runs"`. ARGS=--help lists them.
bench: .venv/.peers
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Remakes tests/fixtures with the real libraries.
fixtures: .venv/.peers .venv/.libraries
	$(BIN)/python tests/fixtures/make.py
	for library in keras2 keras3 tianshou skrl rsl_rl unity rllib imitation; do \
		.venv/libraries/bin/python tests/fixtures/make_libraries.py $$library || exit 1; \
	done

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

# These pin one another's dependencies too tightly to share an environment, so some come without theirs.
.venv/.libraries: .venv/.peers
	$(BIN)/python -m venv .venv/libraries
	$(BIN)/python -c "$(SITE)" > "$$(.venv/libraries/bin/python -c "$(SITE)")/peers.pth"
	.venv/libraries/bin/pip install --quiet keras tensorflow-cpu datasets jsonpickle numba tensordict overrides \
		sensai-utils deepdiff tensorboard gitpython pettingzoo dm_tree lz4 ormsgpack "cattrs<1.7" "setuptools<80"
	.venv/libraries/bin/pip install --quiet --no-deps --ignore-requires-python \
		tf-keras tianshou skrl rsl-rl-lib imitation mlagents mlagents-envs
	touch $@

.venv/.peers: .venv/.dev
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(INSTALL) --group peers
	touch $@
