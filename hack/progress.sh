#!/usr/bin/env bash
# Usage: progress.sh LABEL COMMAND...
# Runs the command, and says every 20 seconds that it is still running.
set -euo pipefail

label=$1
shift
echo "==> $label" >&2

(
  # A read that times out is a sleep which leaves no child behind when this shell is killed.
  exec 3<> <(:)
  while ! read -r -t 20 -u 3; do
    echo "    $label: ${SECONDS}s so far (the first build of kOps takes 5 minutes or more)" >&2
  done
) >/dev/null &
ticker=$!
trap 'kill "$ticker"' EXIT

"$@"
