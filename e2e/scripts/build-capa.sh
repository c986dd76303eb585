#!/usr/bin/env bash
# Usage: build-capa.sh OUT
# Writes OUT/capa, the AWS provider's manager, and OUT/repository, from which clusterctl installs it.
set -euo pipefail

out=$1 module=sigs.k8s.io/cluster-api-provider-aws/v2

go build -C hack/capa -ldflags '-s -w' -o "$out/capa" $module

source=$(go list -C hack/capa -m -f '{{.Dir}}' $module)
release=$out/repository/${source##*@}
mkdir -p "$release" "$out/overlay"
install -m 644 "$source/metadata.yaml" "$release"
cp -r --no-preserve=mode "$source/config" e2e/manifests/capa/kustomization.yaml "$out/overlay"
bin/tools/kustomize build "$out/overlay" >"$release/infrastructure-components.yaml" 2> >(grep -v '^# Warning: .* is deprecated' >&2)
rm -r "$out/overlay"
