#!/usr/bin/env bash
# Usage: fetch-kubernetes.sh VERSION ARCH OUT
# Puts the programs of one Kubernetes release in OUT.
set -euo pipefail

version=$1 arch=$2 out=$3
programs=(kubelet kubectl kubeadm kube-proxy kube-apiserver kube-controller-manager kube-scheduler)
if [[ ${NODE_ONLY:-} ]]; then
  programs=(kubelet kubectl)
fi

if command -v micromamba >/dev/null; then
  packages=("kubernetes-node=$version" "kubernetes-client=$version")
  [[ ${NODE_ONLY:-} ]] || packages+=("kubernetes-server=$version")
  micromamba create --yes --quiet --no-deps --prefix "$out/conda" --override-channels --channel conda-forge "${packages[@]}" >/dev/null
  for program in "${programs[@]}"; do
    cp "$out/conda/bin/$program" "$out"
  done
  rm -r "$out/conda"
else
  for program in "${programs[@]}"; do
    url=https://dl.k8s.io/release/v$version/bin/linux/$arch/$program
    curl --fail --silent --show-error --location --output "$out/$program" "$url"
    echo "$(curl --fail --silent --show-error --location "$url.sha256")  $out/$program" | sha256sum --check --quiet
    chmod +x "$out/$program"
  done
fi
