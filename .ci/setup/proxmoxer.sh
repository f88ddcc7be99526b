#!/bin/bash
# Installs Debian's proxmoxer, a client that the project did not write, to try the simulator with.
set -euo pipefail
exec 3>&1 1>&2

if ! /usr/bin/python3 -c 'import proxmoxer, requests, requests_toolbelt'; then
	apt-get update -qq || true # one unreachable third-party source must not stop the install
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
		python3-proxmoxer python3-requests python3-requests-toolbelt
fi
echo PVEKIT_PROXMOXER_PYTHON=/usr/bin/python3 >&3
