#!/bin/sh
# `kubectl rollout status` for kubeadm's CoreDNS Deployment, which also takes each stopping pod out
# of the kube-dns Service while it still answers. Run it right after the change.
#
# kube-proxy keeps its UDP flows to a stopping pod until the pod turns unready, and under kubeadm's
# probe that is only after it has exited. A query from a reused source port follows such a flow.
set -eu

k() { kubectl --namespace kube-system "$@"; }

k rollout status deployment/coredns --timeout 10m &
rollout=$!
while :; do
  if kill -0 "$rollout" 2>/dev/null; then rolling=yes; else rolling=no; fi
  stopping=$(k get pods -l k8s-app=kube-dns -o jsonpath='{.items[?(@.metadata.deletionTimestamp)].metadata.name}')
  # Time for kube-proxy to stop sending new queries there, and for the last ones to be answered.
  sleep 1.5
  for pod in $stopping; do
    # A pod that was crashing is gone by now, which is no error.
    error=$(k label pod "$pod" k8s-app- 2>&1) || case $error in
      *NotFound*) ;;
      *) echo "$pod stays in the Service until it exits, so a few queries may be lost: $error" >&2 ;;
    esac
  done
  [ "$rolling" = yes ] || break
done
wait "$rollout"
