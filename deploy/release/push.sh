#!/usr/bin/env bash
# Pushes a release's image and chart, and lists them by digest in pushed.txt; `make publish` runs it.
set -euo pipefail
# shellcheck source=deploy/release/names.sh
source "$(dirname "$0")/names.sh"

[[ -n $registry ]] || die "REGISTRY is empty: run make publish REGISTRY=registry.example/dns VERSION=$VERSION"
((${#linux[@]})) || die "PLATFORMS has no Linux platform, so there is no image to push"

# The chart goes last, so that it never names an image that is not there.
image push | tee "$parts/pushed.log"
read -ra flags <<<"${HELM_FLAGS:-}"
helm push "${flags[@]}" "$chart" "oci://$registry/charts" 2>&1 | tee -a "$parts/pushed.log"

sed -n -e "s|^pushed .*@|$repository@|p" -e "s|^Digest: |$registry/charts/loopguard@|p" "$parts/pushed.log" >"$DIST/pushed.txt"
(($(wc -l <"$DIST/pushed.txt") == 2)) || die "the two digests are not in $parts/pushed.log, so nothing can be signed"
