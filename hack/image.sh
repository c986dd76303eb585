#!/usr/bin/env bash
# Usage: image.sh VERSION
# Writes the manager's image IMAGE:VERSION and the agent's image IMAGE-agent:VERSION for ARCH as archives in DIST.
# It needs no engine and no base image.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=hack/build.sh
. hack/build.sh

version=$1
arch=${ARCH:-$(go env GOHOSTARCH)}
dist=${DIST:-dist}
certificates=${CA_CERTIFICATES:-/etc/ssl/certs/ca-certificates.crt}

[[ -s $certificates ]] || fail "$certificates holds no CA certificates: name a PEM bundle in CA_CERTIFICATES"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/agent" "$work/manager/etc/ssl/certs" "$dist"

# pack COMPONENT NAME USER writes the image of the files in $work/COMPONENT.
pack() {
  local archive=$dist/capkops-$1-image-$arch.tar
  hack/image-archive.sh "$work/$1" "$2:$version" "$arch" "{\"User\":\"$3\",\"Entrypoint\":[\"/capkops-$1\"]}" "$archive"
  echo "Wrote $2:$version to $archive" >&2
}

agent=$(build capkops-agent "linux/$arch" "$version")
cp "$agent" "$work/agent/capkops-agent"
pack agent "$agent_image" 0:0

manager=$(build capkops-manager "linux/$arch" "$version" "-X $version_package.AgentImage=$agent_image:$version ${MANAGER_LDFLAGS:-}")
cp "$manager" "$work/manager/capkops-manager"
cp "$certificates" "$work/manager/etc/ssl/certs/ca-certificates.crt"
pack manager "$IMAGE" 65532:65532
