#!/usr/bin/env bash
# Runs the end-to-end tests in the lab. RUN=regexp picks some; KEEP=1 leaves the lab up for the next run.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=e2e/scripts/common.sh
. e2e/scripts/common.sh
GOFLAGS=$(hack/goflags.sh)
export GOTOOLCHAIN=go1.27.3 CGO_ENABLED=0 GOFLAGS

for program in mmdebstrap dpkg-deb unshare nsenter flock xz micromamba; do
  command -v $program >/dev/null || fail "The lab needs $program: docs/development/lab.md lists the packages to install"
done

mkdir -p "$cache/labs"
exec 9>"$state.lock"
flock --nonblock 9 || fail "Another run is using the lab named $lab_name: wait for it, or choose another with LAB=name"

finish() {
  local status=$? artifacts
  trap '' INT TERM HUP
  if [[ -d $state/logs/transcripts ]]; then
    mkdir -p _artifacts
    cp -r "$state/logs/transcripts" _artifacts || true
  fi
  if ((status != 0)) && [[ -d $state/logs ]]; then
    e2e/lab.sh exec /lab/src/scripts/collect-logs.sh end || true
    artifacts=_artifacts/$(date +%Y%m%d-%H%M%S)
    mkdir -p "$artifacts" "$state/logs/saved"
    cp -r "$state"/logs/saved/. "$state"/logs/*.log "$artifacts" || true
    echo "The lab's logs are in $artifacts" >&2
  fi
  if [[ ${KEEP:-} == 1 && -e $state/init ]]; then
    echo "The lab is left up. Enter it with ${LAB:+LAB=$LAB }e2e/lab.sh exec bash; end it with ${LAB:+LAB=$LAB }e2e/lab.sh down" >&2
  else
    e2e/lab.sh down
  fi
}
trap finish EXIT

# A step runs in a process group of its own, so that a signal to this script ends all of it at once.
step() {
  setsid "$@" 9>&- &
  trap 'kill -- -$!; exit 130' INT TERM HUP
  wait $!
}

step e2e/scripts/stage.sh
step e2e/lab.sh up
step go test -C e2e -tags e2e -v -count=1 -timeout 60m -run "${RUN:-}" -exec "'$PWD/e2e/lab.sh' test" . -args "-keep=${KEEP:-0}"
