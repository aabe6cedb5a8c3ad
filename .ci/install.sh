#!/usr/bin/env bash
# Installs what the linters, a release and the system and cluster tests need: Debian's packages,
# and conda-forge's in $TOOLS (default .tools). With the argument "conda", only the latter, which needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."
TOOLS=${TOOLS:-$PWD/.tools}

debian=(
  bind9-dnsutils dnsmasq-base dnsperf docker-registry gcc iproute2 iptables jq libc6-dev libcap2-bin make nftables
  procps prometheus shellcheck unbound
)
# The test cluster needs cgroup v1. Where it cannot run, its containerd would only displace Docker's.
[[ ! -d /sys/fs/cgroup/memory ]] || debian+=(busybox-static conntrack containerd containernetworking-plugins nfs-common runc)
conda=(
  kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd=3.4 kubernetes-helm=4
  golangci-lint=2.12 actionlint=1.7 syft=1.44 cosign=3.0
)

missing=()
for package in "${debian[@]}"; do
  [[ ${1:-} == conda || $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
if ((${#missing[@]})); then
  # The tests start their own servers, so the packages must not start theirs.
  if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm /usr/sbin/policy-rc.d' EXIT
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

if [[ $(cat "$TOOLS/installed" 2>/dev/null) != "${conda[*]}" ]]; then
  command -v micromamba >/dev/null || { echo "micromamba is needed for Kubernetes, Helm and the linters: install it first" >&2; exit 1; }
  micromamba create -y -q -p "$TOOLS" --override-channels -c conda-forge "${conda[@]}"
  echo "${conda[*]}" >"$TOOLS/installed"
fi

# Helm 3 has a folder of its own, since its program has the same name as Helm 4's.
if [[ ! -x $TOOLS/bin/helm3 ]]; then
  micromamba create -y -q -p "$TOOLS/helm3" --override-channels -c conda-forge kubernetes-helm=3
  ln -sf ../helm3/bin/helm "$TOOLS/bin/helm3"
fi

go mod download
