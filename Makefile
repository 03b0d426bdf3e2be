PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test quick lint bench constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q blr_dask
	touch $@

demo: $(READY)
	$(BIN)/blr demo flights

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile

quick: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not processes"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry blr_dask

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

constraints: $(READY)
	sed -i.old '2,$$d' constraints.txt && rm constraints.txt.old
	$(BIN)/python -m pip freeze --exclude-editable >> constraints.txt
