#!/bin/bash
# Installs QEMU and builds the Debian guest that the realguest tests boot. Needs root on Debian 12 or later.
# The image is cached until the recipe below changes. Prints PVEKIT_GUEST_IMAGE=<folder> and nothing else on stdout.
set -euo pipefail
exec 3>&1 1>&2

suite=trixie
packages=systemd-sysv,udev,dbus,kmod,initramfs-tools,zstd,linux-image-cloud-amd64,cloud-init,qemu-guest-agent
packages+=,netplan.io,openssh-server,sudo,iproute2,e2fsprogs

install_tools() {
	local missing=()
	command -v qemu-system-x86_64 >/dev/null || missing+=(qemu-system-x86)
	command -v mmdebstrap >/dev/null || missing+=(mmdebstrap debian-archive-keyring)
	command -v mke2fs >/dev/null || missing+=(e2fsprogs)
	((${#missing[@]})) || return 0
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# build writes kernel, initrd and root.raw into the folder $1. QEMU loads the kernel itself, so no boot loader is needed.
build() {
	local tree=$1/tree
	mmdebstrap --variant=minbase --architectures=amd64 --include="$packages" \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$tree"
	# The locale module fails without the locales package, and one key type saves a slow RSA key under emulation.
	cat >"$tree/etc/cloud/cloud.cfg.d/90-test.cfg" <<-'CONFIG'
		datasource_list: [NoCloud, ConfigDrive, None]
		locale: false
		ssh_genkeytypes: [ed25519]
	CONFIG
	echo 'LABEL=root / ext4 defaults 0 1' >"$tree/etc/fstab"
	echo localhost >"$tree/etc/hostname"
	: >"$tree/etc/resolv.conf"
	: >"$tree/etc/machine-id"
	rm -f "$tree"/etc/ssh/ssh_host_*
	mv "$tree"/boot/vmlinuz-* "$1/kernel"
	mv "$tree"/boot/initrd.img-* "$1/initrd"
	mke2fs -q -t ext4 -L root -d "$tree" "$1/root.raw" 2G
	rm -rf --one-file-system "$tree"
}

install_tools
recipe=$({ echo "$suite $packages"; declare -f build; } | sha256sum | cut -c1-12)
cache=${PVEKIT_CACHE:-$HOME/.cache/pvekit}
image=$cache/guest-$suite-$recipe
if [[ ! -d $image ]]; then
	mkdir -p "$cache"
	work=$(mktemp -d "$cache/guest-build-XXXXXX")
	trap 'rm -rf --one-file-system "$work"' EXIT
	chmod 755 "$work"
	build "$work"
	mv -T "$work" "$image" # only a whole image gets the cached name
fi
echo "PVEKIT_GUEST_IMAGE=$image" >&3
