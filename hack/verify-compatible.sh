#!/usr/bin/env bash
# Fails if an exported Go name or a CRD has changed in a way that breaks users of the last release.
# make verify runs it, with the flags under which kOps is compiled once.
set -euo pipefail
cd "$(dirname "$0")/.."

released=$(hack/released-source.sh)
apidiff=$PWD/bin/tools/apidiff
exported=$(mktemp)
trap 'rm -f "$exported"' EXIT
status=0

go run ./hack/crddiff "$released/config/crd/bases" config/crd/bases || status=1

packages=$(go list -C "$released" -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... | grep -vE '/internal(/|$)')
for package in $packages; do
  (cd "$released" && "$apidiff" -w "$exported" "$package")
  # apidiff succeeds whatever it finds, and fails for a package that is gone.
  if ! changes=$("$apidiff" -incompatible "$exported" "$package") || [[ -n $changes ]]; then
    printf '%s:\n%s\n' "$package" "$changes"
    status=1
  fi
done

if ((status != 0)); then
  echo "These changes break users of the last release: keep the old form beside the new one. See docs/reference/support.md." >&2
fi
exit $status
