#!/usr/bin/env bash
# Usage: fetch-moto.sh OUT
# Writes OUT/conda, a Python with moto, which stands in for AWS.
set -euo pipefail

micromamba create --yes --quiet --always-copy --prefix "$1/conda" --override-channels --channel conda-forge \
  --file e2e/moto/packages.txt >/dev/null
