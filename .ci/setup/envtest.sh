#!/usr/bin/env bash
# Installs the API server and etcd on which examples/controller is tested.
set -euo pipefail
dir=${PVEKIT_CACHE:-$HOME/.cache/pvekit}/envtest
if [ ! -x "$dir/bin/kube-apiserver" ] || [ ! -x "$dir/bin/etcd" ]; then
	micromamba create -q -y -p "$dir" -c conda-forge kubernetes-server=1.34 etcd >&2
fi
echo "KUBEBUILDER_ASSETS=$dir/bin"
