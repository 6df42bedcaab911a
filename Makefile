PYTHON ?= python3
ARGS ?=

# None of these is named .venv, which is left to the developer.
UV_ENV := .venv-uv
CORE := .venv-core
DEV := .venv-dev

UV := $(UV_ENV)/bin/uv --system-certs --no-python-downloads --quiet
PYTEST := $(DEV)/bin/pytest -n auto --dist loadfile
COMPILE := $(UV) pip compile pyproject.toml --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make pins"

.PHONY: help demo test test-integration lint format install pins clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-17s %s\n", $$1, $$2}' Makefile

demo: $(CORE)/ready ## Run the bundled demo on the core install
	@PATH="$(CURDIR)/$(CORE)/bin:$$PATH" towtank demo
	@echo "To get the towtank command in this shell: . $(CORE)/bin/activate"

test: $(DEV)/ready ## Run the tests; ARGS="..." goes to pytest
	$(PYTEST) -m "not integration" $(ARGS)

# pytest exits 5 when it selects no test.
test-integration: $(DEV)/ready ## Run the tests that need other programs
	$(PYTEST) -m integration $(ARGS) || [ $$? -eq 5 ]

lint: $(DEV)/ready ## Check style, types and layers
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy --strict src
	$(DEV)/bin/lint-imports

format: $(DEV)/ready ## Sort imports and format the code
	$(DEV)/bin/ruff check --select I --fix .
	$(DEV)/bin/ruff format .

install: $(CORE)/ready $(DEV)/ready ## Build the environments, after which no target but pins needs a network

pins: $(UV_ENV)/ready ## Bring the pins up to pyproject.toml; ARGS="-P NAME" upgrades a package
	$(COMPILE) --all-extras --group dev -o requirements/dev.txt $(ARGS)
	$(COMPILE) --constraints requirements/dev.txt -o requirements/core.txt

clean: ## Remove the environments that make built
	rm -rf $(UV_ENV) $(CORE) $(DEV)

$(UV_ENV)/ready: requirements/uv.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv --clear $(UV_ENV)
	$(UV_ENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(CORE)/ready $(DEV)/ready: .venv-%/ready: requirements/%.txt pyproject.toml $(UV_ENV)/ready
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(UV) pip install --python $(@D) --compile-bytecode --build-constraints requirements/dev.txt -r $< -e .
	@touch $@
