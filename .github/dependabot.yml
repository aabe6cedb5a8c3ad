version: 2
updates:
  - package-ecosystem: gomod
    directories: [/, /coredns_build/image]
    schedule: {interval: daily}
    groups:
      # A release of CoreDNS gets a pull request of its own; CONTRIBUTING.md has its steps.
      others:
        patterns: ["*"]
        exclude-patterns: [github.com/coredns/coredns]
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: weekly}
    groups:
      actions:
        patterns: ["*"]
