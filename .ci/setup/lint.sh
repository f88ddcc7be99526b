#!/usr/bin/env bash
# Installs golangci-lint.
set -euo pipefail
version=2.12.2
dir=${PVEKIT_CACHE:-$HOME/.cache/pvekit}/golangci-lint-$version
[ -x "$dir/bin/golangci-lint" ] || micromamba create -q -y -p "$dir" -c conda-forge "golangci-lint=$version" >&2
echo "PVEKIT_LINT=$dir/bin/golangci-lint"
