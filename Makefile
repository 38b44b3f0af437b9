# Each target sets up all that it needs: the GL driver, and a virtual environment.
PYTHON ?= python3

DRIVER := libegl1 libgles2 libegl-mesa0 libgl1-mesa-dri
TEST_TOOLS := glslang-tools xvfb libgl1 libglx-mesa0
DRIVER_TOOLS := gcc g++ pkg-config xz-utils libexpat1-dev zlib1g-dev python3
PYTEST := -m pytest -n auto --maxprocesses 4 --timeout 600 --timeout-method thread

# The path of a version of Python, or nothing. pyenv hides all versions but the chosen one.
python_at = $(shell PYENV_VERSION=$(1) python$(1) -c 'import sys; print(sys.executable)' 2>/dev/null)

.PHONY: demo test test-quick test-soak test-litert test-family test-runtimes test-oldest test-install test-drivers lint docs
.PHONY: benchmark benchmark-compilers survey driver test-tools driver-tools other-drivers clean

# Add MODEL=... PHOTO=... to run the classifier too, and LABELS=... if the model has none.
demo: driver .venv/ready
	.venv/bin/python examples/six_ops.py
	.venv/bin/python examples/detect_faces.py
	$(if $(MODEL),.venv/bin/python examples/classify.py "$(MODEL)" $(if $(LABELS),"$(LABELS)") "$(PHOTO)")

# In tflite-runtime with NumPy 1 where that has wheels (Linux, to Python 3.11).
test: test-tools .venv/ready
	.venv/bin/python $(PYTEST)

# A sample from each layer, in about a minute.
test-quick: test-tools .venv/ready
	.venv/bin/python $(PYTEST) -k "float32 or not test_parity" \
		tests/test_imports.py tests/delegate/test_api.py tests/delegate/visitors/test_parity.py::test_parity \
		tests/delegate/compiler/test_passes.py tests/delegate/runtime/test_graphs.py \
		tests/delegate/runner/test_frames.py tests/delegate/runner/test_stateful.py \
		tests/delegate/language/test_chat.py tests/kernels/test_weights.py

# Thousands of runs in a row, which look for leaks.
test-soak: test-tools .venv/ready
	.venv/bin/python $(PYTEST) -m soak

# In ai-edge-litert with NumPy 2.
test-litert: test-tools .venv-litert/ready
	.venv-litert/bin/python $(PYTEST)

# With the kernels that a real GPU gets. Add TEST_FAMILY=Mali for another family's.
test-family: export TEST_FAMILY ?= NVIDIA
test-family: test-litert

# A smaller set of models in TensorFlow, and in the oldest ai-edge-litert.
test-runtimes: driver .venv/ready .venv-tensorflow/ready .venv-oldest-litert/ready
	PYTHONPATH=tests:benchmarks .venv/bin/python tests/runtimes/record.py .venv/cases.pickle
	.venv-tensorflow/bin/python tests/runtimes/replay.py tensorflow .venv/cases.pickle
	.venv-oldest-litert/bin/python tests/runtimes/replay.py ai_edge_litert.interpreter .venv/cases.pickle

# The tests that lean on libraries, in the oldest versions that pyproject.toml allows.
test-oldest: export PYOPENGL_PLATFORM = egl
test-oldest: export PYTHONWARNINGS = ignore:ai-edge-litert support for Python
test-oldest: test-tools .venv-oldest/ready
	.venv-oldest/bin/python $(PYTEST) tests/delegate/cli tests/delegate/gl/test_contexts.py \
		tests/delegate/runtime/test_textures.py tests/delegate/visitors/test_parity.py::test_parity

# Each way of installing that the docs give, in new environments outside the checkout.
test-install: export TEST_PYTHONS = $(call python_at,3.11) $(call python_at,3.12)
test-install: driver .venv-litert/ready
	.venv-litert/bin/python $(PYTEST) tests/installing

# Real GPUs' compilers, Zink, ANGLE and Arm processors, with no such hardware. Add ONLY=g52 for one.
test-drivers: other-drivers .venv-litert/ready
	.venv-litert/bin/python $(PYTEST) --timeout 1800 --maxschedchunk 1 tests/drivers -k "$(ONLY)"

# mypy cannot follow setuptools' package-dir, so it reads a copy that is laid out like the wheel.
lint: .venv-litert/ready
	.venv-litert/bin/ruff check .
	.venv-litert/bin/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -r delegate build/typed/tflite_gl && cp -r kernels shaders build/typed/tflite_gl
	.venv-litert/bin/mypy --strict build/typed/tflite_gl

docs: .venv/ready
	.venv/bin/python docs/make_tables.py

# Add MESA=xe, navi21, turing or llvmpipe to run every contender on that driver of Mesa 25.
benchmark: driver .venv/ready $(if $(MESA),other-drivers)
	-.venv/bin/python -m pip install -q --no-deps ncnn
	$(if $(MESA),bash benchmarks/kit/drivers/drivers.sh run $(MESA)) \
		.venv/bin/python benchmarks/compare.py $(MODELS) $(FLAGS)

# Add FLAGS="--drivers g52" for one driver.
benchmark-compilers: other-drivers .venv-litert/ready
	.venv-litert/bin/python -m pip install -q --no-deps mediapipe==0.10.21
	.venv-litert/bin/python benchmarks/compilers.py "$(MODEL)" $(FLAGS)

survey: test-tools .venv/ready
	.venv/bin/python benchmarks/survey.py $(MODELS)

clean:
	rm -rf .venv .venv-* build dist *.egg-info

driver: PACKAGES = $(DRIVER)
test-tools: PACKAGES = $(DRIVER) $(TEST_TOOLS)
driver-tools: PACKAGES = $(DRIVER) $(DRIVER_TOOLS)
driver test-tools driver-tools:
	@if ! command -v dpkg-query >/dev/null; then \
		echo "Not a Debian system: install its packages for $(PACKAGES) if they are missing."; \
	elif [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(PACKAGES) 2>/dev/null | grep -cx installed)" -ge $(words $(PACKAGES)) ]; then :; \
	elif [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(PACKAGES); \
	else \
		echo "Run this once, and then try again:"; echo "  sudo apt-get install $(PACKAGES)"; exit 1; \
	fi

other-drivers: driver-tools .venv-litert/ready
	PATH="$(CURDIR)/.venv-litert/bin:$$PATH" bash benchmarks/kit/drivers/drivers.sh setup

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q -e ".[test]"
	touch $@

# The tests need a recent ai-edge-litert as their oracle, so its oldest has a place of its own.
.venv-oldest/ready: EXTRAS = [test]
.venv-oldest/ready .venv-oldest-litert/ready: pyproject.toml
	$(or $(call python_at,3.10),$(PYTHON)) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install -q uv
	$(@D)/bin/uv pip install -q --python $(@D) --resolution lowest-direct -e ".$(EXTRAS)"
	touch $@

# These leave out the dependency on tflite-runtime, which would hold NumPy below 2.
LIBRARIES := PyOpenGL glfw Jinja2 flatbuffers platformdirs rich Pillow
.venv-litert/ready: EXTRA = ai-edge-litert "numpy>=2" hypothesis pytest pytest-timeout pytest-xdist mypy ruff \
	av litert-lm-api litert-lm-builder minijinja opencv-python-headless sentencepiece soundfile tokenizers
.venv-tensorflow/ready: EXTRA = tensorflow$(if $(filter x86_64,$(shell uname -m)),-cpu)
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q $(LIBRARIES) $(EXTRA)
	$(@D)/bin/python -m pip install -q --no-deps -e .
	touch $@
