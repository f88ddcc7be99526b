#!/usr/bin/env bash
# Installs OpenTofu, which the test of examples/terraform-provider drives.
set -euo pipefail
version=1.11.5
dir=${PVEKIT_CACHE:-$HOME/.cache/pvekit}/opentofu-$version
[ -x "$dir/bin/tofu" ] || micromamba create -q -y -p "$dir" -c conda-forge "opentofu=$version" >&2
echo "PVEKIT_TOFU=$dir/bin/tofu"
