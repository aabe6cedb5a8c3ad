VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/loopguard/loopguard/internal/version.stamped=$(VERSION)

# One set of flags for every build and test, so that CoreDNS is compiled only once.
export CGO_ENABLED := 0
GO_FLAGS := -trimpath -tags grpcnotrace

.DEFAULT_GOAL := help
.PHONY: help build generate demo test test-race test-system test-cluster soak fuzz bench lint clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{printf "  %-13s %s\n", $$1, $$2}'

build: ## Build bin/coredns and bin/kubectl-loopguard
	go build $(GO_FLAGS) -ldflags '$(LDFLAGS)' -o bin/ ./coredns_build/coredns $(wildcard ./cmd/*)

generate: ## Regenerate the wiring from coredns_build/plugin.cfg
	go run ./coredns_build/gen

test-cluster: ## The image, chart and kubectl plugin on a real cluster (root)
	go test $(GO_FLAGS) -tags grpcnotrace,cluster -count=1 -timeout 25m -v ./test/cluster/...

clean: ## Remove what was built
	rm -rf bin dist

-include deploy/deploy.mk
