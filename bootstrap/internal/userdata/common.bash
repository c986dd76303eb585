set -o errexit -o nounset -o pipefail
umask 022
work=$(mktemp -d) report=: steps=/etc/capkops/first-boot
trap 'wait; rm -rf "$work"' EXIT
log() {
  echo "capkops: $*" >&2
  echo "$(date -Is) $*" >>/var/log/capkops-bootstrap.log || :
}
die() { log "$*"; $report "\"$*\""; exit 1; }
did() { grep -qsxF "$1" $steps; }
mark() { did "$1" || { echo "$1" >>$steps && sync -f $steps; } || die "cannot write $steps"; }
run() {
  cat >"$work/step"
  ! did "$1" || return 0
  log "running $1"
  bash "$work/step" </dev/null || die "$1 failed with status $?"
  mark "$1"
}
