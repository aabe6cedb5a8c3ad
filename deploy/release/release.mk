# Where the image and the chart will be, as in registry.example/dns. Empty: the image is plain "loopguard".
REGISTRY ?=
# Where the archives will be. Only the krew manifest names it.
DOWNLOAD_URL ?= https://download.example/loopguard/$(VERSION)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

RELEASE_SETTINGS := VERSION REGISTRY DOWNLOAD_URL PLATFORMS DIST CHART SOURCE_DATE_EPOCH GO_FLAGS LDFLAGS
RELEASE_ENV = $(foreach name,$(RELEASE_SETTINGS),$(name)='$($(name))')

.PHONY: release publish sign github-release

release: ## Write dist/release, and upload nothing (VERSION=v0.2.0; needs syft, jq and GNU tar)
	@$(RELEASE_ENV) deploy/release/build.sh

publish: release ## Make a release, and push its image and chart to REGISTRY (needs helm)
	@$(RELEASE_ENV) deploy/release/push.sh

# With no COSIGN_FLAGS, cosign signs as the workflow that runs it, and writes to Sigstore's public log.
sign: ## Sign what publish has pushed, and the checksums (needs cosign)
	xargs cosign sign --yes $(COSIGN_FLAGS) <'$(DIST)/pushed.txt'
	cosign sign-blob --yes $(COSIGN_FLAGS) --bundle '$(DIST)/release/checksums.txt.sigstore.json' '$(DIST)/release/checksums.txt'

github-release: ## Upload dist/release to the tag's page (needs gh)
	gh release create '$(VERSION)' --verify-tag --generate-notes $(if $(findstring -,$(VERSION)),--prerelease) '$(DIST)'/release/*
