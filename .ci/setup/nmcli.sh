#!/bin/bash
# Unpacks Debian's nmcli, whose offline mode checks the profiles for Fedora CoreOS. Only its libraries are installed, so
# NetworkManager does not become a service.
set -euo pipefail
exec 3>&1 1>&2

dir=${PVEKIT_CACHE:-$HOME/.cache/pvekit}/nmcli
if ! "$dir/usr/bin/nmcli" --version; then
	apt-get update -qq || true # one unreachable third-party source must not stop the install
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends libnm0 libreadline8
	rm -rf "$dir"
	mkdir -p "$dir"
	(cd "$dir" && apt-get download -qq network-manager && dpkg-deb -x network-manager_*.deb .)
fi
echo "PVEKIT_NMCLI=$dir/usr/bin/nmcli" >&3
