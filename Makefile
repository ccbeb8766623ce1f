# PROFILE=dev builds in seconds what PROFILE=release builds in minutes.
PROFILE ?= release
# Further arguments for pytest, such as ARGS='-k reboot'.
ARGS ?=

BINARY := target/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))/modelet
ARM64_BINARY := $(BINARY:target/%=target/aarch64-unknown-linux-gnu/%)
CLIENT := tools/venv client
PYTEST := MODELET=$(CURDIR)/$(BINARY) $(CLIENT) pytest
LARGEST_IMAGE := 50000000
SHELL_SCRIPTS = $(shell grep -rlIE '^\#!.*bash|shell=bash' .ci tools)

.PHONY: build image demo test test-rust test-binary test-cluster cluster bench bench-agent lint generate check-packages
.PHONY: bench-failover bench-scale soak test-cluster-long test-guides test-libraries test-upgrade
.PHONY: test-cgroup-v2 test-cgroup-v2-machine test-cgroup-v2-node
.PHONY: image-builder build-arm64 test-arm64 dist publish check-tag test-publish audit
.NOTPARALLEL:

build:
	cargo build --locked --profile $(PROFILE)
	tools/venv runtime python tools/bundle.py library $(BINARY)

build-arm64:
	tools/arm64 build --locked --profile $(PROFILE)
	tools/venv runtime python tools/bundle.py library $(ARM64_BINARY)

# Fails before the compile, and not after it, if nothing here can build an image.
image-builder:
	@tools/image --check

image: image-builder
# Only Linux builds a binary that can go into the image; elsewhere the Dockerfile compiles one.
ifeq ($(shell uname -s),Linux)
image: build
image: PREBUILT = $(BINARY)
endif
image:
	tools/image $(PREBUILT)
ifeq ($(PROFILE),release)
	@size=$$(gzip <target/image.tar | wc -c) && echo "The image is $$((size / 1000000)) MB compressed" && \
		{ [ $$size -le $(LARGEST_IMAGE) ] || { echo "which is above $(LARGEST_IMAGE) bytes"; exit 1; }; }
endif

# A release build takes several times as long, so on Linux the demo makes one only when PROFILE asks for it.
ifeq ($(shell uname -s) $(origin PROFILE),Linux file)
demo: PROFILE = dev
demo: NOTE = @printf '%s\n' '' 'The demo uses a debug build, which is quick to compile and slow to run.' \
	'For the release build, run `make demo PROFILE=release`, `make build` or `make image`.'
endif
demo:
	$(CLIENT) python tools/demo.py --check
	$(NOTE)
	$(MAKE) image PROFILE=$(PROFILE)
	LAB_DIR=$$(mktemp -du /tmp/modelet-demo.XXXX) $(CLIENT) python tools/demo.py
	$(NOTE)

test: test-rust test-binary test-cluster

test-rust:
	cargo test --locked --lib

test-binary: build
	$(PYTEST) --numprocesses=auto --dist=loadfile $(ARGS)

test-cluster: image
	$(PYTEST) tests/cluster -m 'not long' --durations=10 $(ARGS)

test-cluster-long: image
	$(PYTEST) tests/cluster -m long $(ARGS)

# Follows the parts of docs/guides that need a cluster. test-binary follows the other parts.
test-guides: image
	LAB_DIR=$$(mktemp -du /tmp/modelet-guides.XXXX) $(PYTEST) tests/guides $(ARGS)

# Compares text and picture models from the hub with their own libraries, which take gigabytes to install.
test-libraries: build
	MODELET=$(CURDIR)/$(BINARY) tools/venv tasks pytest tests/libraries $(ARGS)

# The first processor lacks the dot-product instructions, and the second has them.
ARM64_CPUS ?= cortex-a72 cortex-a76
ARM64_TESTS ?= tests/engine tests/convert $(addprefix tests/server/test_,rest.py triton.py infer.py compression.py)
test-arm64: build-arm64
	for cpu in $(ARM64_CPUS); do \
		tools/arm64 emulate $(ARM64_BINARY) $$cpu $(CLIENT) pytest --numprocesses=auto $(ARM64_TESTS) $(ARGS) || exit; \
	done

# RELEASED_BINARY names a binary of the last release, to use instead of compiling one.
test-upgrade: image
	released=$$(tools/released) && RELEASED=$$released LAB_DIR=$$(mktemp -du /tmp/modelet-upgrade.XXXX) \
		$(PYTEST) tests/upgrade $(ARGS)

# These run in an emulated machine. MODELET names a release binary to use, and skips the build.
test-cgroup-v2: test-cgroup-v2-machine test-cgroup-v2-node

test-cgroup-v2-machine: $(if $(MODELET),,build)
	$(CLIENT) true # The machine cannot install anything.
	tools/vm/run target/vm env CI=true MODELET=$(abspath $(or $(MODELET),$(BINARY))) $(CLIENT) pytest -o cache_dir=/run/pytest \
		--timeout=1200 tests/cgroup_v2/machine tests/engine/test_serving.py::test_threads_follow_the_cpu_quota \
		tests/server/test_memory.py::test_threads_follow_a_cpu_quota_further_up_the_tree \
		tests/server/test_memory.py::test_the_largest_request_follows_a_limit_further_up_the_tree $(ARGS)

test-cgroup-v2-node: $(if $(MODELET),,build)
	tools/image $(or $(MODELET),$(BINARY))
	LAB_DIR=$$(mktemp -du /tmp/modelet-cgroup-v2.XXXX) $(CLIENT) pytest tests/cgroup_v2/node $(ARGS)

# Leaves a cluster up, with modelet installed, for test-cluster to use. `tools/labcluster down` ends it.
cluster: image
	tools/labcluster pid switch >/dev/null || tools/labcluster up
	$(CLIENT) tools/labcluster exec python -m lab

# ARGS=--help lists its options. MODELET names another binary to measure, and skips the build.
bench: $(if $(MODELET),,build)
	tools/install wrk h2load >/dev/null
	tools/venv bench python -m benches.race $(or $(MODELET),$(BINARY)) $(ARGS)

bench-agent: image
	$(CLIENT) python benches/agent_memory.py

# ARGS names some of its trials, such as ARGS='power drain'.
bench-failover: image
	MODELET=$(CURDIR)/$(BINARY) $(CLIENT) python benches/failover.py $(ARGS)

# ARGS gives other numbers of nodes, such as ARGS='3 100'.
bench-scale: build
	$(CLIENT) python -m benches.scale $(BINARY) $(ARGS)

soak: image
	SOAK_SECONDS=1200 $(PYTEST) tests/cluster/test_soak.py --capture=no

generate: build
	tools/generate $(BINARY)

# REPOSITORY is where the image will be, such as ghcr.io/acme/modelet. The chart goes below it.
REPOSITORY ?= localhost/modelet
DIST ?= target/dist
dist: build build-arm64
	tools/dist $(REPOSITORY) $(DIST) $(BINARY) $(ARM64_BINARY)

# Pushes what `make dist` wrote.
publish:
	tools/publish $(DIST)

check-tag:
	@grep -qxF 'version = "$(TAG:v%=%)"' Cargo.toml || { echo "The tag $(TAG) is not Cargo.toml's version"; exit 1; }

# Publishes to a registry of its own, and installs from there in a new cluster.
test-publish: build build-arm64
	BINARY=$(BINARY) ARM64_BINARY=$(ARM64_BINARY) LAB_DIR=$$(mktemp -du /tmp/modelet-publish.XXXX) \
		$(CLIENT) pytest tests/publish $(ARGS)

# Downloads RustSec's list of advisories from GitHub.
audit:
	"$$(tools/install cargo-deny)" --locked check advisories

check-packages:
	tools/check-packages $(if $(filter dev,$(PROFILE)),--debug)

lint: build
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	"$$(tools/install cargo-deny)" --locked check licenses bans sources
	$(CLIENT) ruff check
	$(CLIENT) ruff format --check
	$(CLIENT) mypy $(wildcard tools benches)
	"$$(tools/install shellcheck)" --external-sources $(SHELL_SCRIPTS)
	"$$(tools/install actionlint)" -shellcheck "$$(tools/install shellcheck)" .github/workflows/*.yml
	"$$(LAB_HELM=3 tools/install helm)" lint --strict charts/modelet --kube-version 1.31.0
	"$$(LAB_HELM=4 tools/install helm)" lint --strict charts/modelet --kube-version 1.31.0
	tools/generate $(BINARY) --check
