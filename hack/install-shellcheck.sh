#!/usr/bin/env bash
# Usage: install-shellcheck.sh LINK
# Links to the machine's shellcheck, or else to one that needs no root to install.
set -euo pipefail
cd "$(dirname "$0")/.."

link=$1
mkdir -p "$(dirname "$link")"
rm -f "$link"

if found=$(command -v shellcheck); then
  ln -s "$found" "$link"
elif command -v micromamba >/dev/null; then
  rm -rf bin/conda/shellcheck
  hack/progress.sh "Fetching shellcheck from conda-forge" \
    micromamba create --yes --quiet --prefix "$PWD/bin/conda/shellcheck" --override-channels --channel conda-forge shellcheck=0.11
  ln -s "$PWD/bin/conda/shellcheck/bin/shellcheck" "$link"
else
  hack/progress.sh "Building shellcheck's WebAssembly port" \
    go build -C hack/tools -o "$PWD/$link" github.com/wasilibs/go-shellcheck/cmd/shellcheck
fi
