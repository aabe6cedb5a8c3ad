IMAGE ?= loopguard:dev
ARCH ?= amd64
DIST ?= dist
# The commit's time, not the clock's, so that one commit always gives one image.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
REVISION ?= $(shell git rev-parse HEAD 2>/dev/null)

CHART := deploy/helm/loopguard
MANIFESTS ?= deploy/manifests/loopguard.yaml
# The builder runs in its own module's folder, so it needs absolute paths.
PACK = dist=$$(cd '$(DIST)' && pwd) && go run -C coredns_build/image -trimpath . \
	-tag '$(IMAGE)' -version '$(VERSION)' -revision '$(REVISION)' -epoch $(SOURCE_DATE_EPOCH)
BINARY_DIRS = $(foreach arch,$(ARCH),"$$dist/linux-$(arch)")

.PHONY: image-binaries image push manifests test-deploy

image-binaries:
	for arch in $(ARCH); do \
		GOOS=linux GOARCH=$$arch go build $(GO_FLAGS) -buildvcs=false -ldflags '$(LDFLAGS)' -o "$(DIST)/linux-$$arch/" \
			./coredns_build/coredns ./deploy/loopguard-helper || exit; \
	done

image: image-binaries ## Build dist/loopguard-image.tar (IMAGE=loopguard:dev ARCH=amd64)
	$(PACK) -out "$$dist/loopguard-image.tar" $(BINARY_DIRS)

push: image-binaries ## Build the image and push it as IMAGE (ARCH="amd64 arm64" for both)
	$(PACK) -push $(BINARY_DIRS)

manifests: ## Regenerate deploy/manifests from the chart (needs helm)
	rendered=$$(helm template loopguard $(CHART) --namespace kube-system --skip-tests) && { \
		echo '# Generated from $(CHART) by `make manifests`. Set the image before you apply it.'; \
		printf '%s\n' "$$rendered" | grep -v -e '^# Source:' -e 'app.kubernetes.io/managed-by:' -e 'helm.sh/chart:' -e '^$$'; \
	} >'$(MANIFESTS)'

test-deploy: ## The image, chart, alerts and dashboard, without a cluster
	go test $(GO_FLAGS) -tags grpcnotrace,system -count=1 -timeout 15m ./test/deploy/...
