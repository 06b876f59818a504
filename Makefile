# All but `dist` and `bench` use the release profile, so that the dependencies are compiled once.

# Sail, which the tests use as an upstream, does not run on a later Python.
PYTHON ?= python$(shell cat .python-version)
VENV := target/venv
TOOLS := $(VENV)/.installed
CARGO_FLAGS := --locked

# The build gets DuckDB's library from DUCKDB_LIB_DIR or with npm.
ifeq ($(DUCKDB_LIB_DIR)$(shell command -v npm),)
$(info No npm and no DUCKDB_LIB_DIR: using --features bundled. Compiling DuckDB takes about an hour.)
CARGO_FLAGS += --features bundled
endif

# mypy checks the Python outside the tests.
TYPED_PYTHON = $(shell git ls-files '*.py' ':!tests')
SHELL_SCRIPTS = .ci/run $(shell git ls-files '*.sh')
JAVA_SOURCES = $(shell git ls-files '*.java')
GO_MODULE := tests/clients/go
BIOME := npx --yes @biomejs/biome@2.6.13
# The file of a jar that tests/clients/jdbc.py names, fetched if need be.
jar = "$$(PYTHONPATH=tests $(VENV)/bin/python -c 'from clients import jdbc; print(jdbc.jar(jdbc.$(1)))')"

.PHONY: always run build build-dist test test-cluster bench lint soak fuzz dist test-install

run: build
	target/release/flightgate serve --demo

build:
	cargo build --release $(CARGO_FLAGS)

# With LLVM's tools, the build is guided by a profile of an earlier one at work.
LLVM_PROFDATA ?= $(wildcard $(dir $(shell rustc --print target-libdir))bin/llvm-profdata)
# Cargo adds this to the flags in its own settings, but RUSTFLAGS would replace it.
profile = --config 'target."cfg(all())".rustflags = ["-Cprofile-$(1)=$(CURDIR)/target/training/$(2)"]'
IS_GUIDED := $(and $(LLVM_PROFDATA),$(filter Linux,$(shell uname)),$(if $(RUSTFLAGS)$(filter bundled,$(CARGO_FLAGS)),,yes))
ifdef IS_GUIDED
build-dist: target/training/profile
	cargo build --profile dist $(CARGO_FLAGS) $(call profile,use,profile)
else
build-dist:
	@echo "No profile guides this build. docs/deployment.md says what that needs."
	cargo build --profile dist $(CARGO_FLAGS)
endif

target/training/profile: target/training/dist/flightgate deploy/train.sh
	LLVM_PROFDATA="$(LLVM_PROFDATA)" deploy/train.sh $< $@

# Cargo knows whether it is stale.
target/training/dist/flightgate: always
	cargo build --profile dist $(CARGO_FLAGS) --target-dir target/training $(call profile,generate,unused)

# The unit tests are not optimised, which saves minutes. The others run the binary as users build it.
test: $(TOOLS)
	cargo build --release $(CARGO_FLAGS) --bins --examples
	cargo test --release $(CARGO_FLAGS) --lib --config 'profile.release.package.flightgate.opt-level=0'
	cargo test --release $(CARGO_FLAGS) --test gateway
	$(VENV)/bin/pytest --numprocesses 2 --dist loadgroup

# TPC-H through the gateway on Spark. It needs Java and 8 GB of memory, and is not part of CI.
test-cluster: build $(TOOLS)
	$(PYTHON) -m venv target/spark-venv
	target/spark-venv/bin/pip install --quiet --disable-pip-version-check --requirement tests/cluster/requirements.txt
	$(VENV)/bin/pytest tests/cluster/tpch.py

# BENCH takes the options of benches/run.py, as in `make bench BENCH="streams --peer grpc://…"`.
bench: build-dist $(TOOLS) $(if $(shell PATH="$$PATH:/usr/sbin" command -v nginx),,$(VENV)/bin/nginx)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement benches/requirements.txt
	cargo bench --locked --bench load --bench servers --no-run --message-format json-render-diagnostics > target/built.json
	FLIGHTGATE_BIN=target/dist/flightgate PYTHONPATH=tests \
		$(VENV)/bin/python benches/run.py $(BENCH) $(if $(IS_GUIDED),--guided) --built target/built.json

# Debian's package, unpacked without root.
$(VENV)/bin/nginx: | $(TOOLS)
	cd $(VENV) && apt-get download nginx && dpkg-deb --extract nginx_*.deb nginx && cp nginx/usr/sbin/nginx bin/

lint: $(TOOLS)
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --release $(CARGO_FLAGS) --all-targets -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(if $(TYPED_PYTHON),$(VENV)/bin/mypy $(TYPED_PYTHON))
	$(VENV)/bin/shellcheck $(SHELL_SCRIPTS)
	javac --release 25 -Xlint:all -Werror -d target/classes -cp $(call jar,GSON) $(JAVA_SOURCES)
	java -jar $(call jar,FORMATTER) --dry-run --set-exit-if-changed $(JAVA_SOURCES)
	! gofmt -d $(GO_MODULE) | grep .
	go vet -C $(GO_MODULE) ./...
	$(BIOME) ci --error-on-warnings

# The chaos test, for 30 minutes.
soak: build $(TOOLS)
	CHAOS_SECONDS=1800 $(VENV)/bin/pytest -rP --show-capture=stdout tests/reliability/test_chaos.py

# Five minutes for each parser. It needs `cargo install --locked cargo-fuzz`.
fuzz:
	cp Cargo.lock fuzz/
	for target in $$(cargo fuzz list); do \
		LD_LIBRARY_PATH="$${DUCKDB_LIB_DIR:-$$(echo "$${XDG_CACHE_HOME:-$$HOME/.cache}"/flightgate/duckdb-*)}" \
		cargo fuzz run --dev --sanitizer none --target-dir target/fuzz $$target -- \
			-max_total_time=300 -max_len=256 -dict=fuzz/words.dict || exit; \
	done

dist: build-dist
	deploy/archive.sh target/dist/flightgate target/dist

# Installs the last commit as a user would, and serves queries outside the checkout. It compiles everything again.
test-install: $(TOOLS)
	root=$$(mktemp -d) && trap 'rm -rf "$$root"' EXIT && \
	cargo install --git "file://$(CURDIR)" --root "$$root" $(CARGO_FLAGS) flightgate && \
	FLIGHTGATE_BIN="$$root/bin/flightgate" $(VENV)/bin/pytest tests/shell

$(TOOLS): tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
