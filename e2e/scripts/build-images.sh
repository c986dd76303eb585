#!/usr/bin/env bash
# Runs in the lab. Builds the images of its hosts, its kind node and their pods.
set -euo pipefail

arch=$(dpkg --print-architecture)
kubernetes=$(kubeadm version --output short)

# pod_image NAME:TAG COMMAND FILE... packs the files, with the libraries that they need. Programs go to /bin.
# The archive goes to $images.
images=/lab/images
pod_image() {
  local name=$1 command=$2 root file
  shift 2
  root=$(mktemp -d)
  mkdir "$root/bin"
  for file; do
    if [[ $file == /* ]]; then
      cp --recursive --parents "$file" "$root"
    else
      file=$(command -v "$file")
      cp "$file" "$root/bin"
    fi
  done
  # ldd fails on a static program, and does not name the loader of one that needs no library.
  # shellcheck disable=SC2046
  { ldd /usr/bin/true $(find "$root" -type f) 2>/dev/null || true; } | grep -oP '\s\K/\S+(?= \()' | sort -u |
    xargs cp --dereference --parents --target-directory "$root"
  if [[ $name == */kube-proxy* ]]; then
    for file in ip{,6}tables{,-save,-restore}; do ln -s "xtables-$(iptables_mode)-multi" "$root/bin/$file"; done
    mkdir -p "$root/usr/local/bin"
    ln -s /bin/kube-proxy "$root/usr/local/bin"
    cp /lab/src/images/go-runner.sh "$root/go-runner"
  elif [[ $name == */pause:* ]]; then
    for file in $(busybox --list); do ln -s busybox "$root/bin/$file" 2>/dev/null || true; done
  elif [[ $name == */cluster-api:* ]]; then
    ln -s bin/cluster-api-core "$root/manager"
  fi
  file=${name##*/}
  /lab/src/image-archive.sh "$root" "$name" "$arch" "{\"Env\":[\"PATH=/bin\"],\"Cmd\":$command}" "$images/${file%:*}.tar"
  rm -r "$root"
}

# The kind node's entry point picks the same way: Docker has written its rules by then.
iptables_mode() {
  [[ $(iptables --version) == *nf_tables* ]] && echo nft || echo legacy
}

kube_proxy_image() {
  pod_image "$1" null kube-proxy busybox "xtables-$(iptables_mode)-multi" /usr/lib/*/xtables
}

# worker_images VERSION writes the release's kube-proxy.tar. It is the one archive that nodeup imports
# on a worker, so it holds the images of the tests' pods too.
worker_images() {
  local version=$1 images archive manifests=
  images=$(mktemp -d)
  PATH=/lab/cached/$version:$PATH kube_proxy_image "registry.k8s.io/kube-proxy-$arch:$version"
  pod_image lab.invalid/network-agent:lab '["lab-network-agent"]' lab-network-agent
  for archive in "$images"/*.tar /lab/images/pause.tar; do
    tar --extract --directory "$images" --file "$archive"
    manifests+=,$(sed 's/.*"manifests":\[\(.*\)\]}$/\1/' "$images/index.json")
  done
  echo "{\"schemaVersion\":2,\"manifests\":[${manifests#,}]}" >"$images/index.json"
  mkdir -p /lab/worker-images
  tar --create --directory "$images" --file "/lab/worker-images/$version.tar" blobs index.json oci-layout
  rm -r "$images"
}

pod_images() {
  # As the first process of a pod, sleep would ignore SIGTERM and hold up every shutdown.
  pod_image registry.k8s.io/pause:3.10.1 '["sh","-c","trap exit TERM INT; sleep infinity & wait"]' busybox
  pod_image registry.k8s.io/etcd:3.5.16-0 null etcd
  kube_proxy_image "registry.k8s.io/kube-proxy:$kubernetes"
  for program in kube-apiserver kube-controller-manager kube-scheduler; do
    pod_image "registry.k8s.io/$program:$kubernetes" null $program
  done
  pod_image lab.invalid/cluster-api:lab null cluster-api-core
  pod_image lab.invalid/capa:lab null capa
  for release in /lab/cached/v1.*; do
    worker_images "${release##*/}"
  done
}

machine_images() {
  tar --create --directory /lab/cached/debian/root . | docker import - lab-debian
  for image in base host metal-host aws-host kind; do
    docker build --network none --build-arg "VERSION=$kubernetes" --tag lab-$image --file /lab/src/images/$image/Dockerfile /lab/src/images
  done
}

exec 3>&2 >/lab/logs/images.log 2>&1
trap '[[ $? == 0 ]] || tail -n 20 /lab/logs/images.log >&3' EXIT
pod_images &
machine_images
wait $!

# Hosts and the kind node share this network. Its gateway is the lab, which has no route further.
docker network create --subnet 10.77.0.0/24 --ip-range 10.77.0.0/28 --gateway 10.77.0.1 \
  --opt com.docker.network.bridge.enable_ip_masquerade=false kind
