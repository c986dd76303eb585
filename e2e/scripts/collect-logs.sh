#!/usr/bin/env bash
# Usage: collect-logs.sh NAME
# Runs in the lab. Writes its logs and objects as text into /lab/logs/saved/NAME. It takes what it
# can get, since a failed lab may lack any part.
set -u

out=/lab/logs/saved/$1
mkdir -p "$out"
cp /lab/logs/*.log "$out"

for container in $(docker ps --all --format '{{.Names}}'); do
  docker logs "$container" >"$out/$container.log" 2>&1
done

# Each machine's /var/log is kept here, even after the machine has gone.
for machine in /lab/logs/machines/*/; do
  [[ -d $machine ]] || continue
  name=$(basename "$machine")
  mkdir -p "$out/$name"
  journalctl --directory "$machine/journal" --merge --output short-precise >"$out/$name/journal.log" 2>&1
  (cd "$machine" && find . -type f -name '*.log*' -exec cp --parents --target-directory "$out/$name" {} +)
done

dump() {
  kubectl --kubeconfig "$1" --request-timeout 20s get "$2" --all-namespaces --output yaml >"$out/$3.yaml" 2>&1 || true
}
dump /lab/management.kubeconfig cluster-api management-cluster-api
dump /lab/management.kubeconfig pods,deployments,leases,events management
dump /lab/workload/admin.kubeconfig hosts workload-hosts
dump /lab/workload/admin.kubeconfig nodes,pods,events workload
