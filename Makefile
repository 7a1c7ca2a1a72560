# Every target does its own set-up. All that a fresh machine needs is Python 3.11 or later, and make.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

.PHONY: test docs gpu-check fuzz faults lint demo bench ranker install-check lowest system-packages constraints clean

test: .venv/dev-installed
	$(MAKE) --jobs 2 lint docs system-packages
	$(BIN)/pytest --numprocesses 2

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any warning fails it, such as one for a broken link. The site starts at build/site/docs/index.html.
docs: .venv/dev-installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

# For other seeds or counts: make fuzz FUZZ="--first 50000 --cases 500"
fuzz: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m property.fuzz $(FUZZ)

# About a quarter of an hour. For other seeds or counts: make faults FAULTS="--first 5000 --kills 10 --cases 300"
faults: .venv/dev-installed
	PYTHONPATH=tests $(BIN)/python -m faults.campaign $(FAULTS)

demo: .venv/installed
	$(BIN)/python examples/demo.py

# About an hour, and it resumes. For some rows, or another budget: make bench BENCH="conv2d minilm --seconds 10"
bench: .venv/bench-installed
	$(if $(BENCH),,$(BIN)/python benchmarks/core.py)
	$(BIN)/python benchmarks/compare.py $(BENCH)
	$(if $(BENCH),,$(BIN)/python benchmarks/serving.py)
	$(if $(BENCH),,$(BIN)/python benchmarks/page.py)

# Trains the shipped ranker again, on an x86 machine. Collecting takes half an hour, and it resumes. Run on other
# machines with the same RANKER_DATA, it learns from them all.
RANKER_DATA ?= build/ranker-data
ranker: .venv/dev-installed
	$(BIN)/tilewright dataset collect $(RANKER_DATA) standard --rows 56
	$(BIN)/tilewright dataset collect $(RANKER_DATA) standard --rows 32 --seed 1 --target "llvm -mcpu=haswell"
	$(BIN)/tilewright dataset train $(RANKER_DATA) --collection tile --output src/tilewright/cost/ranker.json

# For a machine with an NVIDIA GPU and many cores. It ends within ten minutes, and a part that fails stops no other.
# It installs nothing: CONTRIBUTING.md says what $(PYTHON) needs.
gpu-check: export PYTHONPATH := src:build/checkout$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check: build/checkout/tilewright.dist-info/METADATA
	$(PYTHON) -c "from tilewright.devices.gpu.machine import cuda_device; print(cuda_device())"
	status=0; \
	timeout 180 $(PYTHON) -m pytest --quiet --numprocesses 8 tests/gpu -k "not opencl" || status=1; \
	timeout 280 $(PYTHON) benchmarks/gpu_speed.py || status=1; \
	timeout 120 $(PYTHON) benchmarks/scaling.py || status=1; \
	exit $$status

# Records carry Tilewright's version, which this gives a checkout that is not installed.
build/checkout/tilewright.dist-info/METADATA: pyproject.toml
	mkdir -p $(@D)
	sed -n 's/^name = "\(tilewright\)"/Name: \1/p; s/^version = "\(.*\)"/Version: \1/p' $< > $@

install-check: .venv/dev-installed
	$(BIN)/python benchmarks/install_check.py

# The tests that lean on other packages, with the lowest versions that pyproject.toml allows, for which wheels exist
# on Python 3.11. The node cases are left out: they come with onnx, which has since corrected some.
LOWEST_TESTS := $(addprefix tests/,api cli cost frontend ops reference report runtime te test_dependencies.py)
lowest: build/lowest/installed
	build/lowest/bin/pytest $(LOWEST_TESTS) --ignore tests/frontend/test_node_cases.py

system-packages:
	@sh .ci/system-packages

# Pins the newest release of everything that `make test` installs.
constraints:
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/python -m pip install --quiet --editable ".[dev]"
	build/constraints/bin/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

clean:
	rm -rf .venv build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev]"
	touch $@ .venv/installed

build/lowest/installed: pyproject.toml constraints-lowest.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --disable-pip-version-check \
		--constraint constraints-lowest.txt --editable ".[cluster,report,trees]" hypothesis onnxruntime psutil pytest
	touch $@

# OpenVINO needs only NumPy, and its other dependency is telemetry.
.venv/bench-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[bench]"
	$(PIP) --no-deps openvino
	touch $@ .venv/installed
