#!/usr/bin/env bash
# Usage: release.sh VERSION
# Writes a release into DIST/VERSION, and a clusterctl repository into DIST/bootstrap-kops/VERSION.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=hack/build.sh
. hack/build.sh

version=${1:-}
dist=${DIST:-dist}
release_url=${RELEASE_URL:-https://github.com/capkops/capkops/releases/download/$version}
read -r -a platforms <<<"${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}"

number='(0|[1-9][0-9]*)'
[[ $version =~ ^v$number\.$number\.$number(-[0-9A-Za-z.-]+)?$ ]] ||
  fail "'$version' is not a release's version: run make release VERSION=vX.Y.Z"
major=${BASH_REMATCH[1]} minor=${BASH_REMATCH[2]}
[[ $(tr -d ' \n' <metadata.yaml) == *"-major:${major}minor:${minor}contract:"* ]] ||
  fail "metadata.yaml lacks the series $major.$minor: add its major, minor and contract, in that order, to releaseSeries"

linux_architectures=()
for platform in "${platforms[@]}"; do
  [[ $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]] ||
    fail "PLATFORMS has '$platform': choose among linux/amd64, linux/arm64, darwin/amd64 and darwin/arm64"
  [[ $platform != linux/* ]] || linux_architectures+=("${platform#*/}")
done
for crd in config/crd/bases/*.yaml; do
  grep -qF "bases/${crd##*/}" config/crd/kustomization.yaml || fail "config/crd/kustomization.yaml lacks $crd: add it to resources"
done

make --silent bin/tools/kustomize
mkdir -p bin "$dist"
work=$(mktemp -d bin/release.XXXXXX)
trap 'rm -rf "$work"' EXIT
out=$work/out
mkdir "$out"

cat >"$work/kustomization.yaml" <<YAML
resources: [../../config/default]
images: [{name: capkops-manager, newName: "$IMAGE", newTag: "$version"}]
YAML
bin/tools/kustomize build "$work" >"$out/bootstrap-components.yaml"
bin/tools/kustomize build config/runtime-extension >"$out/runtime-extension-components.yaml"
{ cat config/workload/rbac.yaml && echo --- && cat config/workload/rbac-cluster-api.yaml; } >"$out/workload-rbac.yaml"
cp config/workload/rbac-metal.yaml "$out/workload-rbac-metal.yaml"
cp config/workload/rbac-enroll.yaml "$out/workload-rbac-enroll.yaml"
cp config/workload/rbac-alerts.yaml "$out/workload-rbac-alerts.yaml"
cp config/prometheus/servicemonitor.yaml "$out/prometheus-servicemonitor.yaml"
cp config/prometheus/alerts.yaml "$out/prometheus-alerts.yaml"
cp config/prometheus/dashboard.json "$out/grafana-dashboard.json"
cp metadata.yaml templates/*.yaml "$out"

# The agents come first, because the manager and the CLI are linked with their digests.
agent_flags="-X $version_package.AgentBaseURL=$release_url"
for arch in "${linux_architectures[@]}"; do
  agent=$(build capkops-agent "linux/$arch" "$version")
  cp "$agent" "$out/capkops-agent-linux-$arch"
  sum=$(sha256sum <"$agent")
  agent_flags+=" -X $version_package.AgentSHA256${arch^^}=${sum%% *}"
done
for arch in "${linux_architectures[@]}"; do
  ARCH=$arch DIST=$out MANAGER_LDFLAGS=$agent_flags hack/image.sh "$version"
done
for platform in "${platforms[@]}"; do
  cli=$(build capkops "$platform" "$version" "$agent_flags -X $version_package.AgentImage=$agent_image:$version")
  cp "$cli" "$out/capkops-${platform/\//-}"
done
(cd "$out" && sha256sum -- *) >"$work/checksums.txt"
mv "$work/checksums.txt" "$out"

repository=$dist/bootstrap-kops/$version
rm -rf "${dist:?}/$version" "$repository"
mkdir -p "$repository"
cp "$out"/*.yaml "$repository"
mv "$out" "$dist/$version"
echo "Wrote the release to $dist/$version, and a clusterctl repository to $repository" >&2
