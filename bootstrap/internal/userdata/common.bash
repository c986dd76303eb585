#!/bin/bash
set -o errexit -o nounset -o pipefail
umask 022
work=$(mktemp -d)
trap 'wait; rm -rf "$work"' EXIT
log() { echo "capkops: $*" >&2; }
die() { log "$*"; exit 1; }
run() {
  log "running $1"
  cat >"$work/step"
  bash "$work/step" </dev/null || die "$1 failed with status $?"
}
