PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ENV := $(VENV)/.installed
# Tests start hundreds of processes, and without bytecode each would compile shardmill again.
unexport PYTHONDONTWRITEBYTECODE
# These kill, starve and interrupt builds, which is too slow for make test.
FAULT_TESTS := tests/pipelines/test_local_engine.py tests/read/test_commits.py
FAULT_TESTS += $(addprefix tests/scheduling/test_,changing_sources.py damaged_state.py)
FAULT_TESTS += $(addprefix tests/scheduling/test_,faults.py limits.py real_kills.py two_at_once.py)
RACE_TESTS := tests/scheduling/test_races.py
# So are these, with a build or a process a test: what was released, and our use of Beam.
CONTRACT_TESTS := $(addprefix tests/compatibility/test_released_,datasets.py examples.py)
CONTRACT_TESTS += $(addprefix tests/pipelines/test_,beam_internals.py engine_imports.py own_pipeline.py)
# And these, which run whole builds again and again.
BUILD_TESTS := $(addprefix tests/pipelines/test_,bad_input.py duplicates.py element_sizes.py real_manifests.py)
BUILD_TESTS += $(addprefix tests/pipelines/test_,remote_launcher.py same_bytes.py user_functions.py)
BUILD_TESTS += $(addprefix tests/scheduling/test_,append.py comparison.py reruns.py sync.py)
BUILD_TESTS += $(addprefix tests/splits/test_,known.py near_duplicates.py)
BUILD_TESTS += $(addprefix tests/report/test_,command.py layouts.py) tests/exports/test_exporting.py
BUILD_TESTS += tests/containers tests/layouts $(addprefix tests/objects/test_,fuzz.py pipeline.py)
BUILD_TESTS += tests/read/test_resize.py tests/pipelines/test_python_errors.py
BUILD_TESTS += tests/storage/test_s3.py tests/test_docs.py tests/test_examples.py
# The main job runs on drawn photos in make test, and on the public ones in make test-builds.
MAIN_JOB := tests/pipelines/test_main_job.py
SLOW_TESTS := $(FAULT_TESTS) $(RACE_TESTS) $(CONTRACT_TESTS) $(BUILD_TESTS)
NEWEST_PYTHON ?= python3.14
NEWEST_PYTHON_TESTS := $(MAIN_JOB) $(addprefix tests/pipelines/test_,same_bytes.py user_functions.py)
NEWEST_PYTHON_TESTS += tests/pipelines/test_presets.py tests/images tests/launch tests/model tests/spec
OLDEST_BEAM := $(shell sed -n 's/^ *"apache-beam>=\([0-9.]*\),.*/\1/p' pyproject.toml)
OLDEST_BEAM_TESTS := $(addprefix tests/pipelines/test_,main_job.py same_bytes.py own_pipeline.py beam_internals.py engine_imports.py)

.PHONY: demo docs test test-faults test-races test-install test-kills test-interop test-oldest-beam test-runners
.PHONY: test-builds test-contracts test-newest-python lint types layers clean bench

$(ENV): pyproject.toml setup.py
	@echo "Installing shardmill, TensorFlow and Beam into $(VENV). This takes a few minutes."
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@

demo: $(ENV)
	@$(BIN)/python examples/demo.py build/demo

# Writes the generated reference pages, and what the examples print.
docs: $(ENV)
	$(BIN)/python docs/generate.py
	$(BIN)/python tests/record_docs.py

test: $(ENV)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -k 'not (test_main_job and public)' $(addprefix --ignore=,$(SLOW_TESTS))

test-builds: $(ENV)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -k 'not (test_main_job and drawn)' $(MAIN_JOB) $(BUILD_TESTS)

test-faults: $(ENV)
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(FAULT_TESTS)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -k 'wakes or overwrite and not rerun' $(RACE_TESTS)

test-races: $(ENV)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -rP --show-capture stdout $(RACE_TESTS)

test-contracts: $(ENV)
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(CONTRACT_TESTS)

test-install: $(ENV)
	$(BIN)/pytest tests/install

test-kills: $(ENV)
	SHARDMILL_MANY_KILLS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -rP --show-capture stdout tests/scheduling/test_real_kills.py

# Makes the target's folder an environment that sees the first, and whose own packages win.
define overlay
$(BIN)/python -m venv --clear $(@D)
$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
  > "$$(echo $(@D)/lib/*/site-packages)/base.pth"
endef

test-oldest-beam: $(VENV)/oldest-beam/.installed
	$(<D)/bin/python -m pytest --numprocesses 2 --dist loadfile $(OLDEST_BEAM_TESTS)

# With shardmill in the same command, pip has to satisfy the requirements of both.
$(VENV)/oldest-beam/.installed: $(ENV)
	$(overlay)
	$(@D)/bin/python -m pip install --quiet --editable . "apache-beam==$(OLDEST_BEAM)"
	touch $@

# The newest Python that TensorFlow has wheels for. It needs a whole environment, so CI leaves it out.
test-newest-python:
	$(MAKE) PYTHON=$(NEWEST_PYTHON) VENV=build/newest-python build/newest-python/.installed
	build/newest-python/bin/pytest --numprocesses 2 --dist loadfile $(NEWEST_PYTHON_TESTS)

# Google's libraries slow every import of Beam, so they get an overlay.
$(VENV)/dataflow/.installed: $(ENV)
	$(overlay)
	$(@D)/bin/python -m pip install --quiet "apache-beam[gcp]"
	touch $@

# Needs Java 17, Maven and Go.
test-runners: $(VENV)/dataflow/.installed
	PYTHON=$(BIN)/python launch/engines/fetch.sh
	$(BIN)/pytest tests/runners

# TFDS, PyTorch, Grain and Airflow take some 9 GB, so they get environments of their own.
test-interop: build/interop/.installed build/airflow/.installed build/model-garden/.installed
	AIRFLOW="$(CURDIR)/build/airflow/bin/airflow" build/interop/bin/pytest tests/interop

build/interop/.installed: tests/interop/requirements.txt pyproject.toml setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $< --editable .
	touch $@

build/airflow/.installed: tests/interop/requirements-airflow.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

# Only its record writer and decoder are used, and those need nothing more.
build/model-garden/.installed: | $(ENV)
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(@D) tf-models-official==2.20.0 tf-keras==2.22.0
	touch $@

lint: $(ENV) types layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pytest --quiet tests/test_architecture.py

# These tools cannot follow setup.py's mapping, so they read the four folders laid out as installed.
as_installed = tree=$$(mktemp -d) && cp -R core $$tree/shardmill && cp -R transforms pipelines launch $$tree/shardmill \
  && $(1); status=$$?; rm -rf $$tree; exit $$status

types: $(ENV)
	$(call as_installed,MYPYPATH=$$tree $(BIN)/mypy --package shardmill)

layers: $(ENV)
	$(call as_installed,PYTHONPATH=$$tree $(BIN)/lint-imports --no-cache)

# PHOTOS is a folder of real JPEGs. For ARGS, see make bench ARGS=--help.
bench: $(ENV) build/model-garden/.installed
	$(BIN)/python -m compileall -q core transforms pipelines launch  # as an installed package is
	$(BIN)/python benchmarks/run.py $(if $(PHOTOS),--photos "$(PHOTOS)") $(ARGS)

clean:
	rm -rf build dist *.egg-info
