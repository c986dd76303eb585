put() {
  if did "$step" && [[ -e $1 ]]; then cat >/dev/null; return; fi
  { mkdir -p "${1%/*}/" && (umask 077 && : >"$1") && chmod 600 "$1" && cat >"$1" && chown "$2" "$1" && chmod "$3" "$1"; } ||
    die "cannot write $1 as $2"
}
