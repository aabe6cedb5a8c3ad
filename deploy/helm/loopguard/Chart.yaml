apiVersion: v2
name: loopguard
description: Cluster DNS that keeps answering when an upstream loops (CoreDNS with the loopguard plugin)
type: application
version: 0.2.0
keywords: [dns, coredns]
