# Every target makes .venv itself when it needs it.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt
# Modules are compiled when they are first used, not all at installation, so their bytecode must be kept.
unexport PYTHONDONTWRITEBYTECODE

SOURCES := cifar images hdf5
FORMATS := memmap lmdb webdataset hdf5 parquet
PAIRS := $(foreach source,$(SOURCES),$(addprefix $(source)-,$(FORMATS)))
SAMPLE_cifar := sample_data/cifar-10-batches-py
SAMPLE_images := sample_data/images
SAMPLE_hdf5 := sample_data/mri.h5

# Paths reach the shell through the environment, so any character in them stays text.
export DSFERRY_SRC = $(or $(value SRC),$(SAMPLE_$(firstword $(subst -, ,$@))))
export DSFERRY_OUT = $(or $(value OUT),out/$@)
unexport SRC OUT

.PHONY: help kernels wheel fuzz-kernels test test-clouds lint fuzz bench sample-data clean $(PAIRS)

help:
	@echo "make cifar-memmap   convert and verify; SRC= and OUT= point it at your data, FLAGS= adds flags"
	@echo "make SOURCE-FORMAT  the same for any of [$(SOURCES)] to [$(FORMATS)]"
	@echo "make kernels        build the compiled kernels again"
	@echo "make wheel          build a self-contained wheel with the kernels, in dist/"
	@echo "make test           run the tests; ARGS= goes to pytest"
	@echo "make test-clouds    test against emulators of Google Cloud Storage and Azure; needs npm"
	@echo "make lint           run ruff, mypy and clang-format"
	@echo "make fuzz           fuzz the kernels, under AddressSanitizer, and the parsers for some minutes"
	@echo "make bench          run the benchmarks; docs/benchmarks.md has CIFAR=, PHOTOS=, PEERS= and ONLY="
	@echo "make sample-data    draw sample_data/ again"
	@echo "make clean          delete .venv and the tools' caches"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.installed: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

$(VENV)/%.installed: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$*]'
	@touch $@

# Without a compiler or the two libraries, numpy does the kernels' work. DSFERRY_KERNELS=compiled makes that an error.
KERNELS := readers/kernels/native.abi3.so
kernels: $(KERNELS)
$(KERNELS): setup.py $(wildcard readers/kernels/src/*) | $(BIN)/python
	@mkdir -p build && rm -f $@
	@$(BIN)/python -c 'import setuptools' 2>/dev/null || $(PIP) setuptools
	@DSFERRY_KERNELS=compiled $(BIN)/python setup.py --quiet build_ext --inplace --force >build/kernels.log 2>&1 || { \
		echo "The kernels did not build (build/kernels.log), so numpy does their work. They need: apt install gcc python3-dev libjpeg-dev libxxhash-dev"; \
		[ "$$DSFERRY_KERNELS" != compiled ] || { cat build/kernels.log; exit 1; }; }

wheel: $(KERNELS)
	@test -f $(KERNELS)
	$(PIP) auditwheel patchelf
	rm -rf build/wheel build/lib.* build/bdist.*
	DSFERRY_KERNELS=compiled $(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/wheel .
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

$(PAIRS) test fuzz bench: $(KERNELS)
$(filter %-parquet,$(PAIRS)): $(VENV)/parquet.installed
$(if $(findstring ://,$(value SRC)$(value OUT)),$(PAIRS): $(VENV)/s3.installed)

$(PAIRS): $(VENV)/core.installed
	@$(BIN)/dsferry convert "$$DSFERRY_SRC" "$$DSFERRY_OUT" --to $(lastword $(subst -, ,$@)) --verify \
		$(if $(value OUT),,--overwrite) $(FLAGS)

test: $(VENV)/dev.installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-clouds: $(VENV)/dev.installed $(VENV)/gcs.installed $(VENV)/azure.installed
	$(PIP) gcp-storage-emulator
	npm install --silent --prefix build/azurite azurite@3.37
	PATH="$(abspath build/azurite/node_modules/.bin):$$PATH" TEST_CLOUDS=1 $(BIN)/python -m pytest tests/test_servers.py $(ARGS)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror readers/kernels/src/*.[ch]

# In a copy, so that the instrumented build is never the one in use.
fuzz-kernels: $(VENV)/dev.installed
	rm -rf build/fuzz && mkdir -p build/fuzz && cp -r convert readers tests setup.* pyproject.toml README.md build/fuzz
	cd build/fuzz && DSFERRY_KERNELS=compiled CFLAGS="-g -fsanitize=address,undefined -fno-sanitize-recover=all" \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace --force
	cd build/fuzz && DSFERRY_KERNELS=compiled FUZZ_ROUNDS=$(or $(ROUNDS),1500) PYTHONMALLOC=malloc \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS=detect_leaks=0:handle_sigbus=0 \
		$(abspath $(BIN))/python -m pytest --timeout 0 --capture sys tests/test_kernels.py tests/test_blocks.py tests/test_changing_files.py

fuzz: fuzz-kernels
	FUZZ_ROUNDS=$(or $(ROUNDS),1500) $(BIN)/python -m pytest --numprocesses 2 --timeout 0 tests/test_fuzz.py

bench: $(VENV)/dev.installed
	$(BIN)/python -m benchmarks $(ONLY) $(if $(CIFAR),--cifar '$(CIFAR)') $(if $(PHOTOS),--photos '$(PHOTOS)') \
		$(if $(PEERS),--peers '$(PEERS)') $(ARGS)

sample-data: $(VENV)/medical.installed
	$(BIN)/python sample_data/make.py

clean:
	rm -rf $(VENV) .hypothesis .mypy_cache .pytest_cache .ruff_cache dsferry.egg-info build $(KERNELS)
