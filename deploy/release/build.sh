#!/usr/bin/env bash
# Writes a release; `make release` runs it. One commit, with the same Go and Syft, gives the same bytes.
# GoReleaser would not do: its krew manifest refuses an archive of two programs, and the image and the chart are packed here anyway.
set -euo pipefail
# shellcheck source=deploy/release/names.sh
source "$(dirname "$0")/names.sh"

tar=$(command -v gtar || echo tar)

check_tools() {
  local tool
  for tool in syft jq sha256sum; do
    command -v $tool >/dev/null || die "$tool is needed: install it, or run make tools and put .tools/bin on the PATH"
  done
  [[ $($tar --version) == *GNU* ]] || die "GNU tar is needed: install it as tar or gtar"
  [[ $DOWNLOAD_URL =~ ^https?://[^[:space:]]+$ ]] || die "DOWNLOAD_URL=$DOWNLOAD_URL is not a web address: write it as in https://download.example/$VERSION"
}

warnings() {
  local wanted ours
  go mod download github.com/coredns/coredns
  wanted=$(cat "$(go list -m -f '{{.Dir}}' github.com/coredns/coredns)/.go-version")
  ours=$(go env GOVERSION | sed 's/^go\([0-9.]*\).*/\1/')
  printf '%s\n' "$wanted" "$ours" | sort -VC ||
    echo "warning: this is Go $ours, which is older than the Go $wanted that CoreDNS's release was built with, and may lack its security fixes. To use that one, set GOTOOLCHAIN=go$wanted."
  [[ -z $(git status --porcelain 2>/dev/null) ]] ||
    echo "warning: the checkout has changes that are not committed, so nobody can rebuild this release."
}

# pack FOLDER ARCHIVE [TAR OPTION...]: with nothing of this machine or this moment in it.
pack() {
  (cd "$1" && $tar --format=ustar --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner \
    --mode=u=rwX,go=rX "${@:3}" -cf - -- *) | gzip -n >"$2"
}

archive_of() { echo "loopguard_${number}_${1/\//_}.tar.gz"; }

images() {
  ((${#linux[@]})) || return 0
  image image
  local arch suffix
  for arch in "${linux[@]}"; do
    [[ $arch == "${linux[0]}" ]] && suffix='' || suffix=-$arch
    mv "$parts/programs/loopguard-image$suffix.tar" "$out/loopguard-image-$number-$arch.tar"
  done
}

archives() {
  local platform programs folder flags
  read -ra flags <<<"$GO_FLAGS"
  for platform in "${platforms[@]}"; do
    programs=$parts/programs/${platform/\//-} folder=$parts/archives/$platform
    GOOS=${platform%/*} GOARCH=${platform#*/} go build "${flags[@]}" -buildvcs=false -ldflags "$LDFLAGS" -o "$programs/" ./cmd/kubectl-loopguard
    mkdir -p "$folder"
    cp LICENSE "$programs"/kubectl-loopguard* "$folder"
    [[ $platform != linux/* ]] || cp Corefile.example "$programs/coredns" "$folder"
    pack "$folder" "$out/$(archive_of "$platform")"
  done
}

# helm package would put the time of day into it.
package_chart() {
  local copy=$parts/chart/loopguard
  mkdir -p "$parts/chart"
  cp -R "${CHART:?}" "$copy"
  sed "s/^version: .*/version: $number\nappVersion: $VERSION/" "$CHART/Chart.yaml" >"$copy/Chart.yaml"
  sed -e "s|^  repository: loopguard\$|  repository: $repository|" -e "s/^  tag: dev\$/  tag: $VERSION/" "$CHART/values.yaml" >"$copy/values.yaml"
  pack "$parts/chart" "$chart" --exclude-from=loopguard/.helmignore
}

krew_manifest() {
  local platform archive program
  cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: loopguard
spec:
  version: $VERSION
  shortDescription: Say why cluster DNS is broken, and how to fix it
  description: Finds faults in CoreDNS and on the way to it, and prints the fix for each.
  platforms:
END
  for platform in "${platforms[@]}"; do
    archive=$(archive_of "$platform")
    [[ $platform == windows/* ]] && program=kubectl-loopguard.exe || program=kubectl-loopguard
    cat <<END
    - selector: {matchLabels: {os: ${platform%/*}, arch: ${platform#*/}}}
      uri: $(jq -n --arg url "${DOWNLOAD_URL%/}/$archive" '$url')
      sha256: "$(sha256sum <"$out/$archive" | cut -d' ' -f1)"
      bin: $program
      files: [{from: $program, to: .}, {from: LICENSE, to: .}]
END
  done
}

# Syft reads the modules from the programs themselves. Its serial number and time would differ in each run.
sbom() {
  SYFT_CHECK_FOR_APP_UPDATE=false SYFT_FILE_METADATA_SELECTION=none \
    syft scan -q "dir:$parts/programs" --source-name loopguard --source-version "$VERSION" -o cyclonedx-json |
    jq --argjson time "$SOURCE_DATE_EPOCH" 'del(.serialNumber) | .metadata.timestamp = ($time | todate) | .metadata.component["bom-ref"] = "loopguard"'
}

check_tools
warnings >&2
rm -rf "$out" "$parts" "$DIST/pushed.txt"
mkdir -p "$out"
images
archives
package_chart
krew_manifest >"$out/loopguard.krew.yaml"
sbom >"$out/loopguard_$number.sbom.json"
(cd "$out" && sha256sum -- *) >"$parts/checksums.txt"
mv "$parts/checksums.txt" "$out"
echo "wrote $out:"
ls "$out"
