#!/usr/bin/env bash
# Packs a berth program, built on this machine, as a .deb and a tarball.
#
#   hack/packaging/dist.sh PROGRAM OUTPUT_DIR
#
# VERSION and MAINTAINER replace what the packages say of themselves.
set -euo pipefail
umask 022

program=$(realpath -e "${1:?usage: dist.sh PROGRAM OUTPUT_DIR}")
out=$(realpath -m "${2:?usage: dist.sh PROGRAM OUTPUT_DIR}")
here=$(dirname "$(realpath "$0")")
checkout=$here/../..

version=${VERSION:-$("$program" version -o json | sed -n 's/.*"version": *"\([^"]*\)".*/\1/p')}
version=${version#v}
[[ $version == [0-9]* ]] || version=0.0.0
version=${version/-/\~} # a pre-release sorts before its release
version=${version//[^A-Za-z0-9.+~]/.}
arch=$(dpkg --print-architecture)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
tree=$stage/debian/berth

install -D -m 755 "$program" "$tree/usr/bin/berth"
install -D -m 644 -t "$tree/usr/lib/systemd/system" "$here"/systemd/*
install -D -m 644 -t "$tree/usr/share/doc/berth" "$checkout"/docs/*.md "$here/config.yaml"
completion() {
	"$program" completion "$1" | install -D -m 644 /dev/stdin "$tree/usr/share/$2"
}
completion bash bash-completion/completions/berth
completion zsh zsh/vendor-completions/_berth
completion fish fish/vendor_completions.d/berth.fish

# The tarball is for /usr/local, and has no /etc to overwrite.
name=berth-$version-linux-$arch
cp -a "$tree/usr" "$stage/$name"
mv "$stage/$name"/share/zsh/{vendor-completions,site-functions}
sed -i 's|/usr/|/usr/local/|' "$stage/$name"/{lib/systemd/system/*,share/doc/berth/config.yaml}

# dpkg-shlibdeps names the libraries that are linked, and Ceph's may be loaded later instead.
: >"$stage/debian/control"
mkdir "$tree/DEBIAN"
libraries=$(cd "$stage" && dpkg-shlibdeps -O --warnings=0 -e"$tree/usr/bin/berth")
libraries=${libraries#shlibs:Depends=}
if [[ $libraries != *librbd1* && $("$program" version -o json) == *'"tags": "'*ceph* ]]; then
	libraries+=$(dpkg-query --show --showformat ', ${Package} (>= ${source:Upstream-Version})' librados2 librbd1)
fi

install -D -m 644 "$here/config.yaml" "$tree/etc/berth/config.yaml"
install -d -m 700 "$tree/etc/berth/secrets"
size=$(du -sk "$tree" | cut -f1)
install -D -m 755 -t "$tree/DEBIAN" "$here"/deb/*
echo /etc/berth/config.yaml >"$tree/DEBIAN/conffiles"
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$tree/DEBIAN/md5sums"
cat >"$tree/DEBIAN/control" <<CONTROL
Package: berth
Version: $version
Architecture: $arch
Maintainer: ${MAINTAINER:-The Berth project}
Installed-Size: $size
Depends: ${libraries:+$libraries, }e2fsprogs, mount, util-linux
Recommends: xfsprogs
Suggests: btrfs-progs, cryptsetup-bin
Section: admin
Priority: optional
Description: volumes for a Linux node, without Kubernetes
 Berth provisions, attaches and mounts volumes for services and containers,
 from image files, Ceph RBD, OpenStack Cinder and CSI drivers.
CONTROL

mkdir -p "$out"
deb=$out/berth_${version}_$arch.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$deb" >/dev/null
tar --create --gzip --file "$out/$name.tar.gz" --owner 0 --group 0 --numeric-owner --sort name --directory "$stage" "$name"
printf '%s\n' "$deb" "$out/$name.tar.gz"
