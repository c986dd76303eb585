#!/usr/bin/env bash
# Prints the directory that holds etcd, kube-apiserver and kubectl, and fetches them if need be.
set -euo pipefail
cd "$(dirname "$0")/.."

version=1.34.3

if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
  for program in etcd kube-apiserver; do
    if [[ ! -x $KUBEBUILDER_ASSETS/$program ]]; then
      echo "KUBEBUILDER_ASSETS ($KUBEBUILDER_ASSETS) has no $program: put it there, or unset the variable to have it fetched" >&2
      exit 1
    fi
  done
  (cd "$KUBEBUILDER_ASSETS" && pwd)
elif command -v micromamba >/dev/null; then
  prefix=$PWD/bin/conda/kubernetes-$version
  if [[ ! -e $prefix/.complete ]]; then
    rm -rf "$prefix"
    hack/progress.sh "Fetching Kubernetes $version and etcd from conda-forge" \
      micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      "kubernetes-server=$version" "kubernetes-client=$version" etcd >&2
    touch "$prefix/.complete"
  fi
  echo "$prefix/bin"
else
  make --no-print-directory bin/tools/setup-envtest >&2
  hack/progress.sh "Fetching Kubernetes ${version%.*} and etcd with setup-envtest" \
    bin/tools/setup-envtest use "${version%.*}.x" --print path
fi
