name: Known vulnerabilities
on:
  schedule:
    - cron: 17 5 * * 1
  workflow_dispatch:
permissions:
  contents: read

jobs:
  govulncheck:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-go@v6
        with: {go-version: stable, check-latest: true}
      - run: make vulncheck
