#!/usr/bin/env bash
# Usage: build-released.sh VERSION OUT
# Writes the last release's agent and manager image into OUT, and OUT/VERSION, from which clusterctl installs it.
set -euo pipefail

version=$1 out=$2 arch=$(go env GOHOSTARCH) kustomize=$PWD/bin/tools/kustomize
export IMAGE=lab.invalid/capkops-manager

# These are the steps of that commit's hack/release.sh, without the CLI, which takes long to link.
source=$(hack/released-source.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$source/." "$work"
cd "$work"
# With that commit's own compiler flags, kOps would be compiled a second time.
sed -i "s/ GOFLAGS='[^']*'//" hack/build.sh
# shellcheck source=hack/build.sh
. hack/build.sh

agent=$(build capkops-agent "linux/$arch" "$version")
cp "$agent" "$out"
DIST=$out hack/image.sh "$version"

mkdir overlay "$out/$version"
cat >overlay/kustomization.yaml <<YAML
resources: [../config/default]
images: [{name: capkops-manager, newName: "$IMAGE", newTag: "$version"}]
YAML
"$kustomize" build overlay >"$out/$version/bootstrap-components.yaml"
cp metadata.yaml templates/cluster-template-metal.yaml "$out/$version"
