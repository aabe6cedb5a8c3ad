VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/loopguard/loopguard/internal/version.stamped=$(VERSION)

# One set of flags for every build and test, so that CoreDNS is compiled only once.
export CGO_ENABLED := 0
GO_FLAGS := -trimpath -tags grpcnotrace
ALL_TAGS := -tags grpcnotrace,system,cluster,bench,outside

# What `make tools` installs comes first.
TOOLS ?= $(CURDIR)/.tools
export PATH := $(TOOLS)/bin:$(PATH):/usr/sbin:/sbin

.DEFAULT_GOAL := help
.PHONY: help tools conda-tools build generate demo test test-unit race-binary test-race test-system test-outside test-cluster cluster-first cluster-second soak fuzz bench lint lint-macos vulncheck clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{printf "  %-15s %s\n", $$1, $$2}'

tools: ## Install what the linters, a release and the tests with root need (root, Debian or Ubuntu, micromamba)
	.ci/install.sh

conda-tools: ## Only the part of that from conda-forge, into .tools
	.ci/install.sh conda

build: ## Build bin/coredns and bin/kubectl-loopguard
	go build $(GO_FLAGS) -ldflags '$(LDFLAGS)' -o bin/ ./coredns_build/coredns $(wildcard ./cmd/*)

generate: ## Regenerate the wiring from coredns_build/plugin.cfg
	go run ./coredns_build/gen

demo: ## Watch CoreDNS survive a forwarding loop, on loopback
	@echo "Building CoreDNS with loopguard. The first build takes a few minutes."
	@go build $(GO_FLAGS) -ldflags '$(LDFLAGS)' -o bin/ ./coredns_build/coredns
	@go run $(GO_FLAGS) ./test/demo bin/coredns Corefile.example

test: ## Unit tests, and the real binary on loopback (needs only Go)
	go test $(GO_FLAGS) -count=1 -parallel 8 -timeout 20m ./...

test-unit: ## Only the unit tests
	go test $(GO_FLAGS) -count=1 $$(go list ./... | grep -v -e '/test$$' -e '/test/')

race-binary:
	CGO_ENABLED=1 go build $(GO_FLAGS) -race -o bin/test/race ./coredns_build/coredns

# These simulations count packets over hours of a fake clock, which takes the race detector too long.
LONG_SIMULATIONS := ^Test(HiddenLoopDiesOut|OwnTrafficIsBounded)$$
test-race: race-binary ## The unit tests and the binary on loopback, with the race detector (needs a C compiler)
	CGO_ENABLED=1 go test $(GO_FLAGS) -race -count=1 -timeout 20m -skip '$(LONG_SIMULATIONS)' ./plugin/... ./internal/...
	LOOPGUARD_TEST_OURS=$(CURDIR)/bin/test/race go test $(GO_FLAGS) -count=1 -parallel 4 -timeout 20m ./test

test-system: test-deploy ## Namespaces, dnsmasq, unbound, kube-apiserver and Prometheus (root)
	go test $(GO_FLAGS) -tags grpcnotrace,system -count=1 -parallel 3 -timeout 25m -v ./test/system

test-outside: ## Build as others do: go install, and one line in CoreDNS's own plugin.cfg (Linux)
	go test $(GO_FLAGS) -tags grpcnotrace,system,outside -count=1 -timeout 20m -run '^TestOutside' ./test/system

FUZZ_TIME ?= 10s
fuzz: ## Run every fuzz target for FUZZ_TIME
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
			go test $(GO_FLAGS) -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 10x $$(dirname $$file); done; done

bench: ## Speed and memory beside stock CoreDNS, about 50 minutes (root)
	go test $(GO_FLAGS) -run '^$$' -bench . -count 3 ./plugin/internal/guard
	go test $(GO_FLAGS) -tags grpcnotrace,system,bench -count=1 -timeout 80m -v -run '^TestBench' ./test/system

soak: race-binary ## Ten minutes of loops, reloads and load, with the race detector (root)
	LOOPGUARD_TEST_OURS=$(CURDIR)/bin/test/race go test $(GO_FLAGS) -tags grpcnotrace,system,bench -count=1 -timeout 20m -v -run '^TestSoak' ./test/system

lint: export GOFLAGS += -trimpath
lint: ## go vet, golangci-lint, shellcheck and actionlint
	go vet $(ALL_TAGS) ./...
	golangci-lint run
	cd coredns_build/image && go vet ./... && golangci-lint run
	shellcheck .ci/run $$(git ls-files '*.sh')
	actionlint

lint-macos: ## See that the code and its tests compile for macOS
	GOOS=darwin GOARCH=arm64 go vet -trimpath $(ALL_TAGS) ./...

vulncheck: ## Look for known vulnerabilities that the programs can reach (asks Go's database)
	go run golang.org/x/vuln/cmd/govulncheck@v1.8.0 -tags grpcnotrace $(VULNCHECK_FLAGS) ./coredns_build/coredns ./cmd/... ./deploy/...

# The tests mostly wait, so two clusters run side by side. What both would build is built first.
CLUSTER_TEST := go test $(GO_FLAGS) -tags grpcnotrace,cluster -count=1 -timeout 45m -v ./test/cluster/...
# About half of the time.
FIRST_CLUSTER := ^Test(DoctorOn(Stock|Ours)|OneReplicaIsCutOffFromTheAPI|ServiceAddressOfTheAPIIsDropped|ShapedLike.*)$$
test-cluster: ## The image, chart and kubectl plugin on a real cluster (root)
	go build $(GO_FLAGS) -ldflags '-s -w' -o bin/test/stock github.com/coredns/coredns
	go build $(GO_FLAGS) -ldflags '-s -w' -o bin/test/kubectl ./cmd/kubectl-loopguard
	$(MAKE) -j2 cluster-first cluster-second

cluster-first:
	$(CLUSTER_TEST) -run '$(FIRST_CLUSTER)'

cluster-second:
	$(CLUSTER_TEST) -skip '$(FIRST_CLUSTER)'

clean: ## Remove what was built
	rm -rf bin dist

-include deploy/deploy.mk deploy/release/release.mk
