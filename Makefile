PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the figures in the docs were measured with; setup.cfg gives the supported range.
TORCH ?= torch==2.13.0
BIOME ?= @biomejs/biome@2.6.11
WORKERS ?= 2

export ORT_DISABLE_TELEMETRY := 1
export TF_CPP_MIN_LOG_LEVEL := 3
export TF_ENABLE_ONEDNN_OPTS := 0
# Packages are installed uncompiled. Without cached bytecode, each child process of a test would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest lint cross-tools conformance benchmarks

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile "$(TORCH)"
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@

$(VENV)/converters: $(VENV)/installed requirements/converter*.txt
	$(BIN)/pip install --quiet --no-compile --requirement requirements/converter-dependencies.txt
	$(BIN)/pip install --quiet --no-compile --no-deps --requirement requirements/converters.txt
	touch $@

demo: $(VENV)/installed
	@for example in examples/import_*.py; do echo; echo "# $$example"; $(BIN)/python $$example || exit 1; done

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@if command -v npx >/dev/null; then npx --yes $(BIOME) ci --colors=off; else echo "no npx: the explorer's script is not linted"; fi

test: lint
	$(BIN)/pytest --quiet --numprocesses $(WORKERS) --dist loadfile

# In an environment of its own, where torch brings several gigabytes of CUDA.
test-oldest:
	$(PYTHON) -m venv $(VENV)-oldest
	$(VENV)-oldest/bin/pip install --quiet --constraint requirements/oldest.txt --editable ".[dev]"
	$(VENV)-oldest/bin/pytest --quiet --numprocesses $(WORKERS) --dist loadfile

# Exported C is built for a Cortex-M4, and run in an emulator.
cross-tools:
	@.ci/require arm-none-eabi-gcc=gcc-arm-none-eabi,libnewlib-arm-none-eabi qemu-system-arm=qemu-system-arm

conformance: cross-tools $(VENV)/converters
	$(BIN)/pytest --quiet --numprocesses $(WORKERS) --dist loadfile -m conformance

benchmarks: cross-tools $(VENV)/converters
	@.ci/require espeak-ng=espeak-ng
	@for name in import_speed numpy_target onnx_export torch_target c_target explorer profile_attribution planted_faults \
		microcontrollers precision_faults converter_bugs compare_speed runtime_faults source_maps planted_edits \
		pretrained_twins precision_search generation_faults "generation_cost time" "generation_cost memory"; do \
		echo; echo "# $$name"; $(BIN)/python -m benchmarks.$$name || exit 1; done
