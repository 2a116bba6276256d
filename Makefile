PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CODE := lensutils tests benchmarks notebooks
QUICK := _build/quick

.PHONY: install book test test-code test-notebooks test-book lint lock

install: $(VENV)/installed

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

book: install
	$(BIN)/lensutils book

lint: install
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy

# The three parts run at once. Each prints its output when it ends, and a failure stops no other.
# Matplotlib's first import may print a note, which nbval would take for a changed output.
test: lint
	$(BIN)/python -c "import matplotlib.font_manager"
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 NPROC=1 $(MAKE) --jobs=3 --keep-going \
		$(filter --output-sync,$(addprefix --,$(.FEATURES))) test-book test-code test-notebooks

test-code: install
	$(BIN)/pytest

test-notebooks: install
	$(BIN)/pytest -p no:cacheprovider --nbval --nbval-current-env \
		--nbval-sanitize-with tests/nbval.cfg notebooks/*.ipynb

# In a copy, so that it starts from nothing and leaves _build/html and _build/cache alone.
test-book: install
	rm -rf $(QUICK)
	$(BIN)/lensutils new $(QUICK)
	cd $(QUICK) && "$(abspath $(BIN))/lensutils" book --profile quick
	LENSUTILS_HTML=$(QUICK)/_build/html $(BIN)/pytest -p no:cacheprovider --tb=short \
		tests/browser/read_book.py

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra test --no-header --no-annotate \
		pyproject.toml --output-file requirements.txt
