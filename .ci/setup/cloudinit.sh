#!/bin/bash
# Installs the independent judges of cloudinit and proxmox/snippets: three ISO readers on the host, and Debian 12's and
# 13's cloud-init, netplan and sshd in folders that the tests enter with chroot. Those packages are only unpacked, so
# none of their scripts runs and nothing becomes a service.
set -euo pipefail
exec 3>&1 1>&2

cache=${PVEKIT_CACHE:-$HOME/.cache/pvekit}
mkdir -p "$cache"

if ! { command -v blkid && command -v isoinfo && command -v bsdtar && command -v mmdebstrap; }; then
	apt-get update -qq || true # one unreachable third-party source must not stop the install
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
		util-linux genisoimage libarchive-tools mmdebstrap debian-archive-keyring
fi

unpack() {
	local suite=$1 root=$2 mirror
	# shellcheck disable=SC2016 # apt expands the field itself
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
	rm -rf "$root"
	mmdebstrap --quiet --variant=extract --mode=root \
		--include=base-files,dash,coreutils,ca-certificates,cloud-init,netplan.io,openssh-server \
		"$suite" "$root" "deb $mirror $suite main"
	mkdir -p "$root"/{tmp,run/sshd,etc/ssl/certs}
	cat "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt" # loaded on import
	# The password of root is "pvekit-test". Only an sshd that a test starts on loopback reads it.
	printf '%s\n' "root:$(openssl passwd -6 pvekit-test):0:0::/root:/bin/sh" \
		'sshd:*:100:65534::/run/sshd:/bin/false' >"$root/etc/passwd"
	printf '%s\n' 'root:x:0:' 'nogroup:x:65534:' >"$root/etc/group"
	touch "$root/.complete"
}

roots=()
for suite in bookworm trixie; do
	root=$cache/cloudinit-$suite
	[ -e "$root/.complete" ] || unpack "$suite" "$root"
	roots+=("$root")
done

(IFS=:; echo "PVEKIT_DEBIAN_ROOTS=${roots[*]}") >&3
