#!/usr/bin/env bash
# Prints a directory that holds the source of the last release, which this code must stay compatible with.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=1e59abc2df4df4082318ca056ec7b57ecde3d9a4
directory=$PWD/bin/released/$commit

if [[ ! -d $directory ]]; then
  # The lab runs as root, in a checkout that may be someone else's.
  git=(git -c "safe.directory=$PWD")
  if ! "${git[@]}" cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "This checkout lacks the released commit $commit: run git fetch --unshallow, or clone the repository with its history" >&2
    exit 1
  fi
  mkdir -p bin/released
  partial=$(mktemp -d "$directory.XXXXXX")
  trap 'rm -rf "$partial"' EXIT
  "${git[@]}" archive "$commit" | tar --extract --directory "$partial"
  chmod a+rx "$partial"
  mv "$partial" "$directory"
fi
echo "$directory"
