# Every target sets up what it needs. PYTHON is the interpreter that the environments are made from.
PYTHON ?= python3
BIN := .venv/bin
# Or each process that a test starts would compile torch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick-tests test-slow lint docs bench soak test-release clean

demo: .venv/.runtime
	$(BIN)/feedline demo

test: .venv/.dev
	$(MAKE) -j 2 lint docs quick-tests

quick-tests: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile

test-slow: .venv/.full
	$(BIN)/pytest -q -m slow --timeout 3600

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

bench: .venv/.full .venv-dali/.ready
	$(BIN)/python -m benchmarks $(WORKLOADS)
	$(if $(WORKLOADS),,$(BIN)/python -m benchmarks.ranks)

soak: .venv/.dev
	$(BIN)/python -m tests.trust.soak

test-release: .venv/.dev
	$(BIN)/pytest -q -m release --timeout 3600 tests/trust

clean:
	rm -rf .venv .venv-dali site benchmarks/.work

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --no-compile --group dev
	touch $@

.venv/.full: .venv/.dev
	$(BIN)/pip install --quiet --no-compile --group full
	touch $@

# DALI pins its own dependencies. Where it does not install, the benchmarks report it as missing.
.venv-dali/.ready: benchmarks/requirements-dali.txt
	$(PYTHON) -m venv .venv-dali
	-.venv-dali/bin/pip install --quiet --requirement $< && touch $@
