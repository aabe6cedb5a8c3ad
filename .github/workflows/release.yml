name: Release
on:
  push:
    tags: ["v*"]
permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write # the release's page
      packages: write # the image and the chart
      id-token: write # signing with no key
    env:
      VERSION: ${{ github.ref_name }}
      REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository_owner) }}
      DOWNLOAD_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      # The newest Go, for its security fixes. With no cache, nothing that another run made can get into the release.
      - uses: actions/setup-go@v6
        with: {go-version: stable, check-latest: true, cache: false}
      - uses: mamba-org/setup-micromamba@v2
      - run: make conda-tools test test-outside lint-macos
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - run: make publish sign
      - run: make github-release
        env:
          GH_TOKEN: ${{ github.token }}
