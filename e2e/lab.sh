#!/usr/bin/env bash
# Usage: lab.sh exec COMMAND...   run a command in the lab, such as bash
#        lab.sh down              end the lab and remove what it made
#        lab.sh up                start the lab's namespaces and engine, from what run.sh has staged
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=e2e/scripts/common.sh
. "$here/scripts/common.sh"

# Nothing of the caller's environment, which may hold credentials and proxies, gets in.
environment=(
  HOME=/root "TERM=${TERM:-dumb}" PATH=/lab/bin:/lab/cached/v1.34.3:/usr/sbin:/usr/bin
  AWS_EC2_METADATA_DISABLED=true CLUSTERCTL_DISABLE_VERSIONCHECK=true DOCKER_BUILDKIT=0 KUBECONFIG=/lab/management.kubeconfig
)

# Prints the ID of the lab's first process. Its start time tells it from a later one with that ID.
init_process() {
  local pid started
  [[ -s $state/init ]] && read -r pid started <"$state/init" &&
    [[ $(cut -d' ' -f22 "/proc/$pid/stat" 2>/dev/null) == "$started" && -e /proc/$pid/root/ ]] && echo "$pid"
}

inside() {
  local pid
  pid=$(init_process) || fail "No lab named $lab_name is up: start one with make test-e2e KEEP=1"
  exec env -i "${environment[@]}" "$(command -v nsenter)" --target "$pid" --all --root --wd -- "$@"
}

# Lists the lab's cgroups. Version 1 lets them nest under the caller's; version 2 gives no
# controllers to the children of a cgroup that has processes.
cgroups() {
  local controllers path
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    echo "/sys/fs/cgroup/capkops-lab-$lab_name"
    return
  fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    if [[ -d /sys/fs/cgroup/${controllers:=unified} ]]; then
      echo "/sys/fs/cgroup/$controllers${path%/}/capkops-lab-$lab_name"
    fi
  done </proc/self/cgroup
}

up() {
  if [[ -e $state/ready ]] && init_process >/dev/null; then
    echo "==> Using the lab that is up" >&2
    return
  fi
  halt
  echo "==> Starting the lab" >&2
  mkdir -p "$state/logs"
  cgroups >"$state/cgroups"
  setsid env -i "${environment[@]}" unshare --net --mount --pid --ipc --uts --kill-child \
    "$here/scripts/init.sh" "$state" "$cache" </dev/null >"$state/logs/engine.log" 2>&1 9>&- &
  local launcher=$! deadline=$((SECONDS + 120))
  until [[ -d $state/docker ]] && (inside docker info) >/dev/null 2>&1; do
    if ! kill -0 $launcher 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$state/logs/engine.log" >&2
      fail "The lab's Docker engine did not start."
    fi
    sleep 0.5
  done
  (inside /lab/src/scripts/build-images.sh)
  touch "$state/ready"
}

# When the first process of a PID namespace dies the kernel ends the rest, and with them go the
# lab's mounts and networks.
halt() {
  local pid cgroup deadline=$((SECONDS + 60))
  if pid=$(init_process); then
    kill -KILL "$pid"
  fi
  if [[ -e $state/cgroups ]]; then
    while read -r cgroup; do
      while [[ -d $cgroup ]] && ! find "$cgroup" -depth -type d -delete 2>/dev/null; do
        ((SECONDS < deadline)) || fail "Processes are left in $cgroup: end them, then run e2e/lab.sh down"
        sleep 0.2
      done
    done <"$state/cgroups"
  fi
  rm -rf --one-file-system "$state"/{init,ready,cgroups,root,docker,hosts,workload,logs,management.kubeconfig}
}

case ${1:-} in
up) up ;;
down)
  halt
  rm -rf --one-file-system "$state"
  ;;
exec) inside "${@:2}" ;;
# For go test -exec, which builds the test where the lab cannot see it.
test)
  install "$2" "$state/bin/e2e.test"
  inside e2e.test "${@:3}"
  ;;
*) fail "Usage: lab.sh up | down | exec COMMAND..." ;;
esac
