kubeconfig=/var/lib/kubelet/kubeconfig
field() { sed -n "s/^ *$1: *//p" $kubeconfig; }
api() { curl -fsS -m 10 --cacert "$work/ca" --cert "$work/cert" --key "$work/key" "$(field server)$1" "${@:2}"; }
registered() {
  field certificate-authority-data | base64 -d >"$work/ca" &&
    field client-certificate-data | base64 -d >"$work/cert" &&
    field client-key-data | base64 -d >"$work/key" &&
    who=$(api /apis/authentication.k8s.io/v1/selfsubjectreviews -H Content-Type:application/json \
      -d '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}') &&
    [[ $who =~ \"system:node:([^\"]+) ]] && node=$(api "/api/v1/nodes/${BASH_REMATCH[1]}") &&
    [[ $node == *"$(</proc/sys/kernel/random/boot_id)"* ]]
}
tries=0
until registered 2>"$work/why"; do
  ((tries++ % 60)) || log "waiting for the kubelet to register. $(<"$work/why")"
  sleep 1
done
log "the kubelet has registered"
