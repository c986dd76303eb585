kubeconfig=/var/lib/kubelet/kubeconfig
field() { sed -n "s/^ *$1: *//p" $kubeconfig; }
api() { curl -fsS -m 10 --cacert "$work/ca" --cert "$work/cert" --key "$work/key" "$(field server)$1" "${@:2}"; }
registered() {
  field certificate-authority-data | base64 -d >"$work/ca" &&
    field client-certificate-data | base64 -d >"$work/cert" &&
    field client-key-data | base64 -d >"$work/key" &&
    who=$(api /apis/authentication.k8s.io/v1/selfsubjectreviews -H Content-Type:application/json \
      -d '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}') &&
    [[ $who =~ \"system:node:([^\"]+) ]] && self=/api/v1/nodes/${BASH_REMATCH[1]} && node=$(api "$self") &&
    [[ $node == *"$(</proc/sys/kernel/random/boot_id)"* ]]
}
said=
until registered 2>"$work/why"; do
  now=$(systemctl is-active kops-configuration || :)$((SECONDS >= 300))
  [[ $now == "$said" ]] || case $now in
    failed*) die 'nodeup failed: fix what journalctl -u kops-configuration shows, then run systemctl restart kops-configuration capkops-bootstrap' ;;
    activating0) log 'waiting for nodeup' ;;
    activating1) log 'nodeup has not finished in 5 minutes, and keeps trying: fix what journalctl -u kops-configuration shows' ;;
    *0) log "waiting for the kubelet to register. $(<"$work/why")" ;;
    *) log "the kubelet has not registered in 5 minutes: fix what journalctl -u kubelet -u kops-configuration shows. $(<"$work/why")" ;;
  esac
  said=$now
  sleep $((SECONDS < 300 ? 1 : 5))
done
log "the kubelet has registered"
