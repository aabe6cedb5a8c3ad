# shellcheck shell=bash disable=SC2034,SC2153
# What build.sh and push.sh must agree on.

die() {
  echo "release: $*" >&2
  exit 1
}

: "${DIST:?run this through make release}" "${CHART:?}" "${REGISTRY?}" "${PLATFORMS?}"

[[ ${VERSION:-} =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] ||
  die "VERSION=${VERSION:-} is not a release's version: run make release VERSION=v0.2.0"
number=${VERSION#v}

registry=$(tr '[:upper:]' '[:lower:]' <<<"${REGISTRY%/}") # an account's name may have capitals, and an image's may not
[[ $registry =~ ^[a-z0-9._:/-]*$ && $registry != *//* ]] ||
  die "REGISTRY=$REGISTRY is not a registry: write it with no scheme, as in registry.example/dns"
repository=${registry:+$registry/}loopguard

read -ra platforms <<<"${PLATFORMS//,/ }"
((${#platforms[@]})) || die "PLATFORMS is empty: name at least one, such as linux/amd64"
linux=()
for platform in "${platforms[@]}"; do
  [[ $platform =~ ^(linux|darwin|windows)/(amd64|arm64)$ ]] ||
    die "$platform is not a platform: write linux, darwin or windows, then /amd64 or /arm64"
  [[ $platform != linux/* ]] || linux+=("${platform#linux/}")
done

out=$DIST/release
parts=$DIST/release-parts
chart=$out/loopguard-$number.tgz

# Settings of this machine that would change the programs.
export GOAMD64=v1 GOARM64=v8.0 GOEXPERIMENT='' GOWORK=off LC_ALL=C

# image TARGET: make image or make push, for the release.
image() { make -s "$1" IMAGE="$repository:$VERSION" ARCH="${linux[*]}" DIST="$parts/programs"; }
