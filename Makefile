PYTHON ?= python3
ARGS ?=
MODEL ?= HuggingFaceTB/SmolLM2-1.7B-Instruct

# None of these is named .venv, which is left to the developer.
UV_ENV := .venv-uv
CORE := .venv-core
DEV := .venv-dev
REAL := .venv-real
BENCH := .venv-bench
# The same packages, with the last release of towtank.
RELEASED := .venv-released
LAST_RELEASE := 317a332
FUZZ := .venv-fuzz
# The front end's linter and type checker. Only `make lint` and `make format` need them, and so Node.js.
NODE_TOOLS := node_modules
# Frameworks whose pins conflict: one environment for each of these files in requirements/frameworks.
FRAMEWORKS ?= current lowest crewai crewai-lowest agent-framework-lowest
FRAMEWORK_ENVS := $(addprefix .venv-frameworks-,$(FRAMEWORKS))
# Name an environment that has real_model/requirements.txt, towtank and pytest, and none is built.
REAL_ENV ?= $(REAL)

# Not `semantic`, whose PyTorch takes gigabytes.
PINNED_EXTRAS := grpc mcp otlp prices prometheus pytest ray xlsx

UV := $(UV_ENV)/bin/uv --system-certs --no-python-downloads --quiet
PARALLEL := -n auto --dist loadfile
PYTEST := $(DEV)/bin/pytest $(PARALLEL)
UNIT_TESTS := not integration and not real_model and not frameworks
# The test files that name a marker. Other environments collect only these, since the rest import the dev group.
MARKED = $$(grep -rl --include='test_*.py' mark.$(1) tests)
COVERAGE_FLOOR := 83
COMPILE := $(UV) pip compile pyproject.toml --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make pins"

.PHONY: help demo test coverage test-integration test-frameworks real-model bench fuzz lint format reference translations install pins clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-17s %s\n", $$1, $$2}' Makefile

demo: $(CORE)/ready ## Run the bundled demo on the core install
	@PATH="$(CURDIR)/$(CORE)/bin:$$PATH" towtank demo
	@echo "To get the towtank command in this shell: . $(CORE)/bin/activate"

test: $(DEV)/ready ## Run the tests; ARGS="..." goes to pytest
	$(PYTEST) -m "$(UNIT_TESTS)" $(ARGS)

# SlipCover's probes cost little, where coverage.py's tracer would double the tests' time.
# They stay in place (--threshold=-1). To remove them it walks the variables of running threads, and an error in that
# walk surfaces as a SystemError in whatever code runs next.
# pytest rewrites its plugins' asserts, and so all of towtank, which would hide the branches.
coverage: $(DEV)/ready ## Run the tests, and hold branch coverage to its floor
	$(DEV)/bin/python -m slipcover --threshold=-1 --branch --source src/towtank --json --out .coverage.json \
		-m pytest --assert=plain $(PARALLEL) -m "$(UNIT_TESTS)" $(ARGS)
	$(DEV)/bin/python .ci/coverage_floor.py .coverage.json $(COVERAGE_FLOOR)

# pytest exits 5 when it selects no test.
test-integration: $(DEV)/ready ## Run the tests that need other programs
	$(PYTEST) -m integration $(ARGS) || [ $$? -eq 5 ]

test-frameworks: $(addsuffix /ready,$(FRAMEWORK_ENVS)) ## Run the tests of frameworks that need environments of their own
	@status=0; for env in $(FRAMEWORK_ENVS); do echo "$$env"; \
		.ci/loopback-only $$env/bin/pytest -m frameworks $(call MARKED,frameworks) $(ARGS) \
		|| status=1; done; exit $$status

real-model: $(if $(filter $(REAL),$(REAL_ENV)),$(REAL)/ready) ## Record the demo anew with a local model, and test with real embeddings
	$(REAL_ENV)/bin/python real_model/record.py $(MODEL)
	$(REAL_ENV)/bin/python real_model/measure_judge.py $(MODEL)
	$(REAL_ENV)/bin/python -m pytest -m real_model $(call MARKED,real_model) $(ARGS)

# A wheel, as users have it: an editable install has no bytecode, and costs pytest less.
bench: $(BENCH)/ready $(RELEASED)/ready ## Measure speed beside the peers and the last release; ARGS="w1 w2 --quick" selects
	$(UV) pip install --python $(BENCH) --compile-bytecode --build-constraints requirements/dev.txt --no-deps --reinstall .
	.ci/loopback-only $(BENCH)/bin/python benchmarks/speed/run.py --released $(RELEASED) $(ARGS)

fuzz: $(FUZZ)/ready ## Fuzz the parsers; ARGS="..." goes to fuzz/run.py
	.ci/loopback-only $(FUZZ)/bin/python fuzz/run.py $(ARGS)

lint: $(DEV)/ready $(NODE_TOOLS)/ready ## Check style, types and layers, of the Python and the front end
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy --strict src
	$(DEV)/bin/lint-imports
	$(NODE_TOOLS)/.bin/biome check --error-on-warnings
	$(NODE_TOOLS)/.bin/tsc

format: $(DEV)/ready $(NODE_TOOLS)/ready ## Sort imports and format the code
	$(DEV)/bin/ruff check --select I --fix .
	$(DEV)/bin/ruff format .
	$(NODE_TOOLS)/.bin/biome check --write

reference: $(DEV)/ready ## Fill the generated parts of docs/ from the definitions
	$(DEV)/bin/python docs/generate.py

translations: $(DEV)/ready ## Bring the Chinese catalogues up to the source, and compile them
	$(DEV)/bin/python translations/build.py

install: $(CORE)/ready $(DEV)/ready $(if $(shell command -v npm),$(NODE_TOOLS)/ready) ## Build the environments, after which the demo, tests and lint need no network

pins: $(UV_ENV)/ready ## Bring the pins up to pyproject.toml; ARGS="-P NAME" upgrades a package
	$(COMPILE) $(addprefix --extra ,$(PINNED_EXTRAS)) --group dev -o requirements/dev.txt $(ARGS)
	$(COMPILE) --constraints requirements/dev.txt -o requirements/core.txt
	$(subst pyproject.toml,benchmarks/speed/requirements.in,$(COMPILE)) --constraints requirements/dev.txt \
		-o benchmarks/speed/requirements.txt
	for name in $(addprefix requirements/frameworks/,$(FRAMEWORKS)); do \
		$(COMPILE) requirements/frameworks/pytest.in $$name.in -o $$name.txt $(ARGS) || exit; done

clean: ## Remove the environments that make built
	rm -rf $(UV_ENV) $(CORE) $(DEV) $(REAL) $(BENCH) $(RELEASED) $(FUZZ) $(NODE_TOOLS) .venv-frameworks-*

$(NODE_TOOLS)/ready: package.json
	npm install --silent --no-audit --no-fund --ignore-scripts
	@touch $@

$(UV_ENV)/ready: requirements/uv.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv --clear $(UV_ENV)
	$(UV_ENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(CORE)/ready $(DEV)/ready: .venv-%/ready: requirements/%.txt pyproject.toml $(UV_ENV)/ready
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(UV) pip install --python $(@D) --compile-bytecode --build-constraints requirements/dev.txt -r $< -e .
	@touch $@

$(BENCH)/ready: benchmarks/speed/requirements.txt
$(FUZZ)/ready: fuzz/requirements.txt
$(BENCH)/ready $(FUZZ)/ready: requirements/core.txt pyproject.toml $(UV_ENV)/ready
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(UV) pip install --python $(@D) --compile-bytecode --build-constraints requirements/dev.txt \
		$(addprefix -r ,$(filter %.txt,$^)) -e .
	@touch $@

$(RELEASED)/ready: benchmarks/speed/requirements.txt requirements/core.txt Makefile $(UV_ENV)/ready
	$(PYTHON) -m venv --clear --without-pip $(@D)
	git archive --prefix=towtank/ --output $(@D)/towtank.tar.gz $(LAST_RELEASE)
	$(UV) pip install --python $(@D) --compile-bytecode --build-constraints requirements/dev.txt \
		$(addprefix -r ,$(filter %.txt,$^)) $(@D)/towtank.tar.gz
	@touch $@

.venv-frameworks-%/ready: requirements/frameworks/%.txt pyproject.toml $(UV_ENV)/ready
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(UV) pip install --python $(@D) --build-constraints requirements/dev.txt -r $< -e .
	@touch $@

$(REAL)/ready: real_model/requirements.txt pyproject.toml
	$(PYTHON) -m venv --clear $(REAL)
	$(REAL)/bin/pip install --quiet --disable-pip-version-check -r $< -e .
	@touch $@
