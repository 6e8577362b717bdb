PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PACKAGES := coevo meta_agent harness_gen evaluators model_ops archive

# The browser is fetched while the code is linted.
MAKEFLAGS += --jobs=2

.PHONY: demo test lint browser install

demo: $(INSTALLED)
	$(BIN)/coevo demo $(ARGS)

# One thread each, because torch processes that compete for cores slow each other many times over.
# Three processes keep two cores busy, since tests often wait for a server or a signal.
# Hundreds of processes import the code, so it is compiled first even where Python keeps no bytecode.
test: lint browser
	$(BIN)/python -m compileall -q $(PACKAGES)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The viewer's tests use the system's Chromium. Root can get Debian's, and anyone Playwright's.
browser: $(INSTALLED)
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium; } \
	|| $(BIN)/playwright install chromium

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "coevo needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.txt --editable .
	@# pip would compile on one core. Some packages hold files for other versions of Python.
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@
