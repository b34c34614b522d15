PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-browser lint test-clients test-real test-stack test-versions soak fuzz bench

demo: .venv/has-cli
	$(BIN)/tokenpace demo

# Many tests start a new Python, which would compile the source again wherever bytecode is not written by default.
test: .venv/has-test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 4 --dist worksteal --ignore tests/clients --ignore tests/browser

test-browser: .venv/has-test
	$(BIN)/pytest tests/browser

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	npx --yes @biomejs/biome@2 ci

# The peers and the neighbours hold other packages back, so each group gets an environment of its own.
test-clients: .venv/has-test .venv/has-clients .venv/peers/ready .venv/neighbours/ready
	$(BIN)/pytest tests/clients
	.venv/peers/bin/pytest tests/clients/test_peers.py
	.venv/peers/bin/pytest tests/clients/test_websocket_sdks.py -k livekit
	.venv/neighbours/bin/pytest $(addprefix tests/clients/test_,neighbours.py litellm_proxy.py aiobotocore.py)

test-real: .venv/has-test .venv/has-real
	PYTHON=$(BIN)/python tests/real/install.sh
	$(BIN)/pytest -m real -rP

test-stack: .venv/has-test
	tests/stack/install.sh
	$(BIN)/pytest -m stack --numprocesses 2 --dist loadgroup tests/stack

test-versions: .venv/has-versions
	UV=$(BIN)/uv tests/versions.sh

soak: .venv/has-test
	$(BIN)/pytest -m soak -rP

fuzz: .venv/has-test .venv/has-fuzz
	$(BIN)/python tests/fuzz/decoders.py 60

bench: .venv/has-cli
	$(BIN)/python benchmarks/overhead.py

.venv/has-cli: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[cli]'
	@touch $@

.venv/%/ready: .venv/has-cli
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D) install --quiet --editable . --group runner --group $*
	@touch $@

# One of the dependency groups in pyproject.toml.
.venv/has-%: .venv/has-cli
	$(BIN)/python -m pip install --quiet --group $*
	@touch $@
