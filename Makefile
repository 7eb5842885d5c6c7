VENV := .venv
PYTHON := $(VENV)/bin/python
READY := $(VENV)/.ready

.PHONY: demo test lint docs study validate benchmark

demo: $(READY)
	$(PYTHON) -m examples.co2_forecast

test: $(READY)
	$(PYTHON) -m pytest -n 2 --dist worksteal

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
	$(PYTHON) -m pytest -m study

validate: $(READY)
	$(PYTHON) -m validation

benchmark: $(READY)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable '.[benchmarks]'
	$(PYTHON) -m benchmarks

$(READY): pyproject.toml
	@sh scripts/make-venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
