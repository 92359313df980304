# Each target does all the set-up that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OUT ?= out/demo-$(shell date +%Y%m%d-%H%M%S)
UPGRADE ?= --upgrade
BUILD_INPUTS := pyproject.toml constraints.txt CMakeLists.txt $(shell find csrc -type f)

# Python would otherwise compile every library afresh in each process.
unexport PYTHONDONTWRITEBYTECODE
export PIP_CONSTRAINT := constraints.txt
export PIP_BUILD_CONSTRAINT := constraints.txt

.PHONY: demo test test-versions lint bench schemas constraints

demo: $(VENV)/.core
	@set -ex; out=$(OUT); \
	test -f out/demo-key.p12 || { mkdir -p out; \
	  $(BIN)/auditkit keygen --name "Demo author" --out out/demo-key.p12 </dev/null; }; \
	$(BIN)/auditkit demo tabular --out "$$out" --key out/demo-key.p12; \
	$(BIN)/auditkit verify "$$out" --trust out/demo-key.pem

test: $(VENV)/.development
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n 2 --dist loadfile $(TESTS)

test-versions:
	scripts/system-packages development
	scripts/test-versions oldest $(TESTS)
	scripts/test-versions newest $(TESTS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# Without -S, the editable install shows the whole checkout as part of the package.
	PYTHONPATH=.:plugins:$$(echo $(VENV)/lib/*/site-packages) $(BIN)/python -S $(BIN)/lint-imports

bench: $(VENV)/.development
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	@# Some libraries ship files for newer Pythons, which do not compile.
	$(BIN)/python -m compileall -qq -j0 $(VENV)/lib auditkit plugins benchmarks || true
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/all.py $(ONLY)

schemas: $(VENV)/.core
	$(BIN)/python -m auditkit.evidence.schemas docs/schemas

constraints:
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install -q uv
	printf 'scikit-build-core\npybind11\n' | build/uv/bin/uv pip compile -q pyproject.toml - \
	  --all-extras --universal --python-version 3.11 $(UPGRADE) --no-annotate \
	  --custom-compile-command "make constraints" -o constraints.txt

$(BIN)/python:
	scripts/system-packages core
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(BUILD_INPUTS) | $(BIN)/python
	scripts/system-packages core
	$(BIN)/pip install -q --no-compile -e .
	touch $@

$(VENV)/.development: $(BUILD_INPUTS) scripts/system-packages | $(BIN)/python
	scripts/system-packages development
	$(BIN)/pip install -q --no-compile -e ".[all,test,lint]"
	touch $@ $(VENV)/.core
