agent() {
  local bin=/opt/kops/bin sum=$1 unpack=$2 url
  [[ ! -d /var/lib/toolbox ]] || bin=/var/lib/toolbox/kops/bin
  for _ in 1 2 3 4 5; do
    for url in "${@:3}"; do
      if curl -fgsSL --connect-timeout 10 -m 300 -o "$work/agent" "$url" && [[ $(sha256sum <"$work/agent") == "$sum "* ]]; then
        "$unpack" <"$work/agent" >$bin/.agent && chmod 755 $bin/.agent && mv -f $bin/.agent $bin/capkops-agent &&
          timeout 300 $bin/capkops-agent install
        return
      fi
      log "a mirror has no capkops-agent with digest $sum"
    done
    sleep 20
  done
  return 1
}
