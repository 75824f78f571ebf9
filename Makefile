# Every target works as root, under sudo, or as a user who may call sudo.

# sudo drops Go's usual directory from the PATH, and a user's PATH lacks mkfs.
export PATH := $(PATH):/usr/local/go/bin:/usr/sbin:/sbin
GO ?= $(or $(shell PATH="$(PATH)" command -v go),go)

# Left for the recipe's shell to expand, after hack/deps.sh has installed any headers.
TAGS ?= $$(GO=$(GO) hack/ceph-tags.sh)

# The version and commit come from git, where it can read the checkout.
STAMP = $(if $(shell git rev-parse --verify -q HEAD 2>/dev/null),true,false)

SUDO := $(if $(filter 0,$(shell id -u)),,sudo env "PATH=$(PATH)" "CI=$(CI)")
# Vet would read every dependency once more, and lint runs all of it.
TEST = $(GO) test -vet=off
# Builds as the user and runs as root, with one bin/berth for all suites.
TEST_AS_ROOT = $(TEST) -count=1 -exec '$(SUDO) env "BERTH_TEST_BINARY=$(CURDIR)/bin/berth"'

UNIT = $$($(GO) list ./... | grep -Ev '/berth/((test|docs)/|pkg/internal/conformance)')
ON_LOOP = $$($(GO) list ./test/... ./docs/... ./pkg/internal/conformance | grep -v '/test/crash$$')
# Tests mostly wait for the kernel and the disk, so more run at once than there are cores.
JOBS ?= $$(($$(nproc) + 3))
SUITE ?= $(notdir $(wildcard test/backend/*))
BENCH ?= .
CUTS ?= 100
SEED ?= 1
FUZZ ?= .
FUZZTIME ?= 10s
LINTER := .cache/bin/golangci-lint

.PHONY: build dist demo test test-unit test-loop test-crash test-backends lint linter bench clean

BUILD = $(GO) build -buildvcs=$(STAMP) -tags "$(TAGS)" -o bin/berth
# Leaves Ceph's libraries out of the link, so that only a command that uses them loads them.
LAZY_CEPH := -ldflags '-extldflags "-Lhack/lazy-ceph -Wl,--unresolved-symbols=ignore-in-object-files,--export-dynamic,-z,lazy"'

# bin/berth, with Ceph support where its headers are installed. A system that
# binds every symbol at the start, as musl does, gets an ordinary link.
build:
	$(BUILD) $(LAZY_CEPH) ./cmd/berth
	@bin/berth version >/dev/null 2>&1 || $(BUILD) ./cmd/berth

# A .deb and a tarball, in dist/. VERSION=1.2.3 names them.
dist: build
	@hack/deps.sh dist
	hack/packaging/dist.sh bin/berth dist

# The main job, on a scratch root.
demo: build
	@hack/deps.sh demo
	@$(SUDO) hack/demo.sh bin/berth

# Unit tests and the suites on real loop devices, side by side.
test:
	@hack/deps.sh demo test
	@$(MAKE) --no-print-directory -j2 test-unit test-loop

test-unit:
	$(TEST) -race -p $(JOBS) -timeout 30m $(UNIT)

test-loop: build
	@hack/deps.sh demo test
	$(TEST_AS_ROOT) -p $(JOBS) -timeout 30m $(ON_LOOP)

# A kill -9 at every step of every operation.
test-crash:
	@hack/deps.sh demo test
	$(TEST_AS_ROOT) -parallel $(JOBS) -timeout 30m ./test/crash

# The suites on real Ceph, OpenStack, CSI drivers, etcd and container engines.
# SUITE=NAME picks from test/backend.
test-backends:
	@hack/deps.sh demo test $(SUITE)
	@$(MAKE) --no-print-directory build
	$(TEST) -tags "$(TAGS)" ./plugins/...
	$(TEST_AS_ROOT) -p 1 -timeout 20m -tags "backends,$(TAGS)" $(SUITE:%=./test/backend/%/...)

# The CSI driver under a real Nomad and a real kubelet, each in a guest.
test-orchestrators: build
	@hack/deps.sh demo test nomad orchestrators
	CGO_ENABLED=0 $(GO) -C hack/csi-sidecars build -buildvcs=false -ldflags=-s -o $(CURDIR)/.cache/bin/ tool
	$(TEST_AS_ROOT) -v -timeout 40m -tags backends ./test/orchestrators

# Many more power cuts than test-backends makes. CUTS=N and SEED=N pick them.
test-power:
	@hack/deps.sh demo test power
	$(TEST_AS_ROOT) -v -timeout 0 -tags "backends,$(TAGS)" ./test/backend/power -cuts $(CUTS) -seed $(SEED)

# Each fuzz test in turn, for FUZZTIME. FUZZ=REGEXP picks by "DIRECTORY NAME".
fuzz:
	@grep -rEo --include='*_test.go' '^func Fuzz\w+' pkg plugins util | sed -E 's|/[^/]*:func | |' | sort | grep -E '$(FUZZ)' | \
		while read -r dir name; do \
			echo "== $$dir $$name"; \
			$(GO) test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x ./$$dir || exit; \
		done

# Once with every build tag and once with none, so that no file is left out.
lint: linter
	@hack/deps.sh ceph-headers
	@unformatted=$$($$($(GO) env GOROOT)/bin/gofmt -l cmd docs hack pkg plugins test util) && \
		test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	$(GO) vet -tags "backends,$(TAGS)" ./...
	$(LINTER) run --build-tags "backends,$(TAGS)" ./...
	$(LINTER) run ./...

linter: $(LINTER)
$(LINTER): hack/golangci-lint/go.mod hack/golangci-lint/go.sum
	$(GO) -C hack/golangci-lint build -buildvcs=false -o $(CURDIR)/$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

# The benchmarks that need no backend, or with SUITE=NAME those of a suite in
# test/backend. BENCH=REGEXP picks among them.
bench: NAMED = $(if $(filter file,$(origin SUITE)),,$(SUITE))
bench: NAMED_SUITES = -tags "backends,$(TAGS)" $(NAMED:%=./test/backend/%/...)
bench:
	@hack/deps.sh demo test bench $(NAMED)
	@$(MAKE) --no-print-directory build
	$(TEST_AS_ROOT) -p 1 -timeout 60m -run '^$$' -bench '$(BENCH)' -benchtime 3s $(if $(NAMED),$(NAMED_SUITES),./...)

clean:
	rm -rf bin dist
