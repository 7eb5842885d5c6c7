VENV := .venv
PYTHON := $(VENV)/bin/python
READY := $(VENV)/.ready
LOWEST := .venv-lowest
PEERS := .venv-peers
INSTALL := -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test test-lowest lint docs study validate benchmark

demo: $(READY)
	$(PYTHON) -m examples.co2_forecast

test: $(READY)
	$(PYTHON) -m pytest -n 2 --dist worksteal

# The same tests, on the oldest version of each dependency that pyproject.toml allows.
test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/python -m pytest -n 2 --dist worksteal

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(VENV)/bin/lint-imports

# The manual as a site, which opens from site/index.html.
docs: $(READY)
	$(PYTHON) -m mkdocs build --strict

# The statistical tests that take too long for `make test`.
study: $(READY)
	$(PYTHON) -m pytest -m study -n 2 --dist worksteal

validate: $(READY)
	$(PYTHON) -m validation

benchmark: $(READY) $(PEERS)/.ready
	$(PYTHON) $(INSTALL) '.[benchmarks]'
	$(PYTHON) -m benchmarks

$(READY): pyproject.toml
	@sh scripts/make-venv $(VENV)
	$(PYTHON) $(INSTALL) '.[dev]'
	@touch $@

# Other packages' forecasters need older libraries than ours.
$(PEERS)/.ready:
	@sh scripts/make-venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --disable-pip-version-check \
		statsforecast prophet chronos-forecasting
	@touch $@

$(LOWEST)/.ready: pyproject.toml
	@sh scripts/make-venv $(LOWEST)
	$(LOWEST)/bin/python scripts/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python $(INSTALL) '.[test]' --constraint $(LOWEST)/constraints.txt
	@touch $@
