# Each command sets up what it needs in .venv. docs/development.md describes them.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet
SOURCES := setup.py $(wildcard csrc/*.mk csrc/*/*.[ch] csrc/*/*/*.* csrc/*/*/*/*.* pyconv/include/*.h pyconv/*.pyx pyconv/_binding/* pyconv/*.pxd)

# The tests compare with PyTorch's own samples and error messages, which change from release to release.
TORCH := torch==2.16.0
demo_EXTRAS := demo
bench_EXTRAS := bench,peers
bench_ENGINES := openvino ncnn pnnx MNN ai-edge-litert
test_EXTRAS := test,lint,torch,jax,onnx,hub,dask,images,examples,bench,peers

.PHONY: demo test bench lint wheel clean
.NOTPARALLEL:

demo: $(VENV)/.demo $(BIN)/pyconv
	$(BIN)/python examples/demo.py $(ARGS)

test: $(VENV)/.test $(BIN)/pyconv
	$(BIN)/python -m pytest -n 2 $(ARGS)

bench: $(VENV)/.engines $(BIN)/pyconv
	$(BIN)/python -m pytest benchmarks $(ARGS)

lint: $(VENV)/.test $(BIN)/pyconv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml pyconv._pyconv
	$(BIN)/clang-format --dry-run --Werror $$(find csrc pyconv/include pyconv/_binding tests examples -name '*.[ch]')

wheel: | $(BIN)/pip
	$(PIP_INSTALL) build
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) build dist *.egg-info pyconv/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# --only-deps, new in pip 26.2, does not compile pyconv again. On Python 3.15, --only-binary selects scikit-image's
# release candidate instead of a build from source.
$(VENV)/.demo $(VENV)/.bench $(VENV)/.test: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) "pip>=26.2"
	echo $(TORCH) | $(PIP_INSTALL) --constraint /dev/stdin --only-binary scikit-image --only-deps ".[$($*_EXTRAS)]"
	@touch $@

# --no-deps leaves out OpenVINO's telemetry package; the peers provide all that the engines need. An engine that has no
# wheel for this platform is skipped.
$(VENV)/.engines: $(VENV)/.bench
	for name in $(bench_ENGINES); do $(PIP_INSTALL) --no-deps --only-binary :all: $$name || echo "Skipped $$name"; done
	@touch $@

# Every install writes this script, so a `pip install -e .` by the user counts too.
$(BIN)/pyconv: pyproject.toml $(SOURCES) | $(BIN)/pip
	$(PIP_INSTALL) -e .
