#!/usr/bin/env bash
# Fails if `make generate` or `go mod tidy` would change a file.
set -euo pipefail
cd "$(dirname "$0")/.."

digests() {
  git ls-files -z --cached --others --exclude-standard api config docs | xargs -0 git hash-object --
}

before=$(digests)
make --no-print-directory generate
if [[ $(digests) != "$before" ]]; then
  git status --short api config docs >&2
  echo "Generated files were out of date: commit what 'make generate' has just written." >&2
  exit 1
fi

go mod tidy -diff
go mod tidy -C hack/etcd -diff
go mod tidy -C hack/fake-gcs-server -diff
go mod tidy -C hack/capa -diff
go mod tidy -C hack/containerd/old -diff
go mod tidy -C hack/containerd/new -diff
go mod tidy -C hack/gcp-webhooks -diff
go mod tidy -C hack/tools -diff
