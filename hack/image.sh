#!/usr/bin/env bash
# Usage: image.sh VERSION
# Writes the manager's image IMAGE:VERSION for ARCH as an archive in DIST. It needs no engine and no base image.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=hack/build.sh
. hack/build.sh

version=$1
arch=${ARCH:-$(go env GOHOSTARCH)}
dist=${DIST:-dist}
certificates=${CA_CERTIFICATES:-/etc/ssl/certs/ca-certificates.crt}

[[ -s $certificates ]] || fail "$certificates holds no CA certificates: name a PEM bundle in CA_CERTIFICATES"

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

manager=$(build capkops-manager "linux/$arch" "$version" "${MANAGER_LDFLAGS:-}")
mkdir -p "$root/etc/ssl/certs" "$dist"
cp "$manager" "$root/capkops-manager"
cp "$certificates" "$root/etc/ssl/certs/ca-certificates.crt"

archive=$dist/capkops-manager-image-$arch.tar
hack/image-archive.sh "$root" "$IMAGE:$version" "$arch" '{"User":"65532:65532","Entrypoint":["/capkops-manager"]}' "$archive"
echo "Wrote $IMAGE:$version to $archive" >&2
