#!/usr/bin/env bash
# Usage: build-containerd.sh MODULE RUNC_VERSION OUT
# Writes OUT/containerd.tar.gz, of the version that the directory MODULE requires, and OUT/runc, as their makers release them.
set -euo pipefail

directory=$1 runc=$2 out=$3 module=github.com/containerd/containerd/v2

version=$(go list -C "$directory" -m -f '{{.Version}}' $module)
go build -C "$directory" -tags no_btrfs,no_devmapper,no_zfs,no_tracing,nri_no_wasm \
  -ldflags "-s -w -X $module/version.Version=$version" -o "$out/bin/" tool
tar --create --directory "$out" bin | gzip --fast >"$out/containerd.tar.gz"

micromamba create --yes --quiet --no-deps --prefix "$out/conda" --override-channels --channel conda-forge "runc=$runc" >/dev/null
cp "$out/conda/bin/runc" "$out"
rm -r "${out:?}/bin" "$out/conda"
