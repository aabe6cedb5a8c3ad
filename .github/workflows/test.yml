name: Test
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read

jobs:
  # Hosted runners have cgroup v2, so they cannot run make test-cluster.
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0, persist-credentials: false} # some tests build earlier releases
      - uses: actions/setup-go@v6
        with: {go-version-file: go.mod}
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo -E env PATH="$PATH" make tools
      - run: sudo -E env PATH="$PATH" make lint test test-system test-race

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-go@v6
        with: {go-version-file: go.mod}
      - run: make test-unit
