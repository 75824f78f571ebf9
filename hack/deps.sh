#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that the named groups lack, and says so.
# It does nothing, and needs no root, when nothing is missing.
#
#   hack/deps.sh GROUP...
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

# An entry is PACKAGE, or PROGRAM:PACKAGE where the program will do from any source.
# A suite in test/backend has the group of its name, if it needs more than "test".
cc="gcc:gcc libc6-dev"
headers="$cc librados-dev librbd-dev"
ceph="$headers ceph-mon:ceph-mon ceph-osd:ceph-osd rbd:ceph-common ip:iproute2"
openstack="python3-cinder python3-keystone python3-nova python3-placement curl:curl"
vm="qemu-system-x86_64:qemu-system-x86 busybox-static cpio:cpio modprobe:kmod"
declare -A groups=(
	[demo]="mkfs.ext4:e2fsprogs unshare:util-linux findmnt:util-linux losetup:mount"
	[test]="$cc mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs curl:curl ip:iproute2 openssl:openssl cryptsetup:cryptsetup-bin parted:parted pvcreate:lvm2 restic:restic sqlite3:sqlite3"
	[ceph-headers]="$headers"
	[rbd]="$ceph ceph-mgr:ceph-mgr $vm"
	[cinder]="$ceph $openstack $vm qemu-block-extra qemu-img:qemu-utils genisoimage:genisoimage"
	[csi]=""
	[csidoor]="$ceph ceph-mgr:ceph-mgr etcd:etcd-server"
	[orchestrators]="$vm ip:iproute2 etcd:etcd-server jq:jq containerd:containerd runc:runc containernetworking-plugins"
	[nfs]="$vm ip:iproute2 mount.nfs:nfs-common exportfs:nfs-kernel-server"
	[cluster]="$ceph etcd:etcd-server"
	[manual]="$ceph etcd:etcd-server"
	[containers]="dockerd:docker.io docker-compose podman:podman runc:runc busybox-static ip:iproute2"
	[nomad]="etcd:etcd-server ip:iproute2"
	[secrets]="$ceph $openstack"
	[luks]="$vm ip:iproute2"
	[power]="$vm ip:iproute2"
	[bench]="fio:fio"
	[dist]="dpkg-shlibdeps:dpkg-dev"
	[packaging]="dpkg-shlibdeps:dpkg-dev systemd-analyze:systemd procps $vm ip:iproute2"
)

die() {
	echo "deps: $*" >&2
	exit 1
}

present() {
	case $1 in
	*:*) command -v "${1%%:*}" >/dev/null ;;
	# Without dpkg there is no telling, and the step that needs the package will say.
	*) ! command -v dpkg-query >/dev/null || [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]] ;;
	esac
}

(($#)) || die "name at least one group: ${!groups[*]}"
missing=()
for group in "$@"; do
	[[ -v groups[$group] || -d $(dirname "$0")/../test/backend/$group ]] || die "unknown group $group: use ${!groups[*]}"
	for entry in ${groups[$group]-}; do
		present "$entry" || [[ " ${missing[*]} " == *" ${entry#*:} "* ]] || missing+=("${entry#*:}")
	done
done

# Debian has no Nomad and no kubelet. Without micromamba, the tests that need them skip.
from_conda() { # NAME PROGRAM PACKAGE...
	local dir
	dir=$(realpath -m "$(dirname "$0")/../.cache/$1")
	if [[ ! -x $dir/bin/$2 ]] && ! present "$2:" && present micromamba:micromamba; then
		echo "deps: installing $1 from conda-forge in .cache/$1" >&2
		micromamba create -q -y -p "$dir" -c conda-forge "${@:3}" >/dev/null
	fi
}
[[ " $* " != *" nomad "* ]] || from_conda nomad nomad nomad=1.11.3
[[ " $* " != *" orchestrators "* ]] || from_conda kubernetes kubelet kubernetes-server=1.34.3 kubernetes-client=1.34.3
((${#missing[@]})) || exit 0

command -v apt-get >/dev/null || die "install your system's equivalent of these Debian packages: ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
if ((EUID != 0)); then
	command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
	apt=(sudo "${apt[@]}")
fi
echo "deps: installing ${missing[*]}" >&2
"${apt[@]}" update || echo "deps: could not refresh every package list; trying with those at hand" >&2
"${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" >/dev/null
