#!/usr/bin/env bash
# Usage: image-archive.sh ROOT NAME:TAG ARCH CONFIG OUT
# Packs the directory ROOT as a one-layer image that docker, podman, ctr and skopeo can read.
# CONFIG is the JSON of the image's run-time configuration. The same input gives the same bytes.
set -euo pipefail

root=$1 name=$2 arch=$3 config=$4 out=$5

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/blobs/sha256"

pack() {
  tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX "$@"
}

# Stores its input and prints the digest.
blob() {
  local sum
  sum=$(tee "$work/blob" | sha256sum)
  mv "$work/blob" "$work/blobs/sha256/${sum%% *}"
  echo "${sum%% *}"
}

descriptor() {
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d' "$1" "$2" "$(wc -c <"$work/blobs/sha256/$2")"
}

layer=$(pack --directory "$root" . | blob)
image=$(printf '{"os":"linux","architecture":"%s","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
  "$arch" "$config" "$layer" | blob)
manifest=$(printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[{%s}]}' \
  "$(descriptor config.v1+json "$image")" "$(descriptor layer.v1.tar "$layer")" | blob)

printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"io.containerd.image.name":"%s","org.opencontainers.image.ref.name":"%s"}}]}' \
  "$(descriptor manifest.v1+json "$manifest")" "$name" "${name##*:}" >"$work/index.json"
printf '[{"Config":"blobs/sha256/%s","RepoTags":["%s"],"Layers":["blobs/sha256/%s"]}]' "$image" "$name" "$layer" >"$work/manifest.json"
echo '{"imageLayoutVersion":"1.0.0"}' >"$work/oci-layout"

pack --file "$out" --directory "$work" blobs index.json manifest.json oci-layout
