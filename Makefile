PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint fuzz docs lock lint-workflows test-examples test-image test-real-model

demo: $(VENV)/.runtime
	$(BIN)/surveygate demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=auto --dist=loadfile --no-loadscope-reorder --quiet

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.dev
	HYPOTHESIS_PROFILE=fuzz $(BIN)/pytest --numprocesses=auto --quiet tests/test_fuzz.py

# Rewrites the generated tables in docs/ and the project's own gate workflow.
docs: $(VENV)/.dev
	$(BIN)/python -m tests.harness.generated

# Needs uv.
lock:
	uv export --quiet --no-emit-project --no-header --no-annotate --output-file requirements.lock
	uv export --quiet --no-emit-project --no-header --no-annotate --extra dev --output-file requirements-dev.lock
	echo uv | uv pip compile - --quiet --universal --generate-hashes --no-header --no-annotate -o requirements-build.lock

# Needs actionlint.
lint-workflows:
	actionlint

# Needs npm and iproute2, as root: the examples run where only loopback exists.
test-examples: $(VENV)/.dev
	$(PYTHON) -m venv $(VENV)/examples/python
	$(VENV)/examples/python/bin/python -m pip install --quiet -r tests/data/examples/requirements.txt
	cp tests/data/examples/package.json $(VENV)/examples
	npm install --prefix $(VENV)/examples --silent --ignore-scripts
	EXAMPLES=$(VENV)/examples benchmarks/loopback-only $(BIN)/pytest --quiet tests/slow/examples.py tests/slow/metering.py

# Needs buildah, as root. BASE=localhost/base uses a local base image.
test-image: $(VENV)/.dev
	$(BIN)/pytest --quiet -s tests/slow/image.py

# Needs llama-server on PATH, and GGUF=path/to/model.gguf.
test-real-model: $(VENV)/.dev
	$(BIN)/pytest --quiet -s tests/slow/real_model.py

$(VENV)/.runtime: requirements.lock pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --require-hashes -r requirements.lock
	$(INSTALL) --no-deps --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements-dev.lock
	$(INSTALL) --require-hashes -r requirements-dev.lock
	touch $@
