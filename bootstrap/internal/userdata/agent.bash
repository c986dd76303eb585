download() {
  for _ in 1 2 3 4 5; do
    for url in "${@:3}"; do
      if curl -fgsSL --connect-timeout 10 -m 300 -o "$work/agent" "$url" && [[ $(sha256sum <"$work/agent") == "$1 "* ]]; then
        "$2" <"$work/agent" >$bin/.agent && chmod 755 $bin/.agent && mv -f $bin/.agent $bin/capkops-agent && mark download
        return
      fi
      log "a mirror has no capkops-agent with digest $1"
    done
    sleep 20
  done
  return 1
}
bin=/opt/kops/bin
[[ ! -d /var/lib/toolbox/kops ]] || bin=/var/lib/toolbox/kops/bin
agent() { did agent || { { did download || download "$@"; } && timeout 300 $bin/capkops-agent install && mark agent; }; }
