#!/usr/bin/env bash
# Builds and fetches all that the lab needs, which has no network, and puts it in the lab's directory.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=e2e/scripts/common.sh
. e2e/scripts/common.sh

# e2e/internal/lab has these too.
old_kubernetes=1.33.4 kubernetes=1.34.3 version=v0.1.0-lab released=v0.1.0-earlier next=v0.1.1-lab
arch=$(go env GOHOSTARCH)

# cached NAME INPUT COMMAND... links $state/NAME to the directory that COMMAND filled, given as its last
# argument. COMMAND runs again only when its words or the file INPUT change.
cached() {
  local name=$1 input=$2 key entry
  shift 2
  key=$({ echo "$*" && cat "$input"; } | sha256sum)
  entry=$cache/$name-${key:0:16}
  (
    flock 9
    if [[ ! -d $entry ]]; then
      rm -rf --one-file-system "$entry.partial"
      mkdir "$entry.partial"
      hack/progress.sh "Preparing $name" "$@" "$entry.partial"
      mv "$entry.partial" "$entry"
    fi
  ) 9>"$cache/$name.lock"
  ln -sfn "$entry" "$state/cached/$name"
}

module() {
  go mod download -C "${2:-.}" "$1"
  go list -C "${2:-.}" -m -f '{{.Dir}}' "$1"
}

mkdir -p "$state"/{cached,bin,manifests,images}
fetch=e2e/scripts/fetch-kubernetes.sh
cached debian e2e/scripts/fetch-debian.sh unshare --mount e2e/scripts/fetch-debian.sh
cached "v$kubernetes" $fetch $fetch $kubernetes
cached "v$old_kubernetes" $fetch env NODE_ONLY=1 $fetch $old_kubernetes
cached moto <(cat e2e/scripts/fetch-moto.sh e2e/moto/packages.txt) e2e/scripts/fetch-moto.sh

make --silent bin/tools/{kops,nodeup,kops-controller,clusterctl,cluster-api-core,kind,kustomize}
# shellcheck disable=SC2016
cached nodeup bin/tools/nodeup sh -c 'xz -0 --threads=0 <bin/tools/nodeup >"$0/nodeup.xz"'
cached capa <(cat e2e/scripts/build-capa.sh e2e/manifests/capa/* hack/capa/go.mod) e2e/scripts/build-capa.sh
containerd=e2e/scripts/build-containerd.sh
cached old-containerd <(cat $containerd hack/containerd/old/go.mod) $containerd hack/containerd/old 1.4.0
cached new-containerd <(cat $containerd hack/containerd/new/go.mod) $containerd hack/containerd/new 1.4.1
cached released <(cat e2e/scripts/build-released.sh hack/released-source.sh) e2e/scripts/build-released.sh $released
hack/progress.sh "Building the lab's services" go build -ldflags '-s -w' -o bin/tools/ ./e2e/cmd/...
hack/progress.sh "Building the next release's agent" \
  go build -ldflags "-s -w -X github.com/capkops/capkops/internal/version.Version=$next" -o "$state/bin/next-agent" ./cmd/capkops-agent
cp --remove-destination bin/tools/{kops,kops-controller,clusterctl,cluster-api-core,kind,lab-services,lab-network-agent} "$state/bin"
ln -sfn ../cached/capa/capa "$state/bin/capa"
ln -sfn "../repository/$version/capkops-linux-$arch" "$state/bin/capkops"

rm -rf "$state/src"
mkdir "$state/src"
cp -r e2e/scripts e2e/images e2e/moto e2e/testdata hack/image-archive.sh README.md docs/guides/enroll-existing-nodes.md "$state/src"
cp -r "$(module sigs.k8s.io/kind hack/tools)/images/base/files" "$state/src/images/kind/upstream"
install -m 644 -t "$state/manifests" e2e/manifests/*.yaml "$(module k8s.io/kops)/k8s/crds/kops.k8s.io_hosts.yaml" \
  "$(module k8s.io/kops)/channels/stable" \
  "$(module github.com/cert-manager/cert-manager)"/deploy/crds/cert-manager.io_{issuers,certificates}.yaml

cluster_api=$(module sigs.k8s.io/cluster-api)
core=$state/repository/cluster-api/${cluster_api##*@}
mkdir -p "$core"
install -m 644 "$cluster_api/metadata.yaml" "$core"
bin/tools/kustomize build "$cluster_api/core/config/default" |
  sed -e 's|image: .*/cluster-api-controller:.*|image: lab.invalid/cluster-api:lab|' -e 's/imagePullPolicy: Always/imagePullPolicy: Never/' \
    >"$core/core-components.yaml"
rm -rf "$state/repository/infrastructure-aws"
cp -r "$state/cached/capa/repository" "$state/repository/infrastructure-aws"

PLATFORMS=linux/$arch DIST=$state/repository IMAGE=lab.invalid/capkops-manager RELEASE_URL=http://10.77.0.1:8080/capkops/$version \
  make --silent release VERSION=$version
cp -r "$state/cached/released/$released" "$state/repository/bootstrap-kops"
