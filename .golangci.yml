version: "2"
run:
  build-tags: [grpcnotrace, system, cluster, bench, outside]
  timeout: 15m
linters:
  enable: [bodyclose, errorlint, gocritic, misspell, nolintlint, revive, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
