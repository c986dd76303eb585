#!/usr/bin/env bash
# Prints the GOFLAGS of every build: the product's, its tests' and its tools'. With one set, kOps is compiled once.
set -euo pipefail

# Every binary is linked without debug information, so none is written.
flags="-buildvcs=false -trimpath -gcflags=all=-dwarf=false"

# These generated clients are half of all that is compiled, and take half as long without inlining. They mostly wait for the network.
for clients in github.com/aws/aws-sdk-go-v2/service github.com/Azure/azure-sdk-for-go/sdk/resourcemanager google.golang.org/api github.com/envoyproxy \
  k8s.io/client-go/{applyconfigurations,informers,kubernetes,listers}; do
  flags+=" '-gcflags=$clients/...=-dwarf=false -l'"
done
echo "$flags"
