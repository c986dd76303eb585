#!/usr/bin/env bash
# Usage: fetch-kubernetes.sh VERSION OUT
# Puts the programs of one Kubernetes release in OUT.
set -euo pipefail

version=$1 out=$2
programs=(kubelet kubectl kubeadm kube-proxy kube-apiserver kube-controller-manager kube-scheduler)
if [[ ${NODE_ONLY:-} ]]; then
  programs=(kubelet kube-proxy)
fi

packages=("kubernetes-node=$version")
[[ ${NODE_ONLY:-} ]] || packages+=("kubernetes-client=$version" "kubernetes-server=$version")
micromamba create --yes --quiet --no-deps --prefix "$out/conda" --override-channels --channel conda-forge "${packages[@]}" >/dev/null
for program in "${programs[@]}"; do
  cp "$out/conda/bin/$program" "$out"
done
rm -r "$out/conda"
