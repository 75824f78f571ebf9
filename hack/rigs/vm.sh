#!/bin/bash
# Debian's kernel under QEMU, for what a build machine lacks: the rbd module, hot-plug and power loss.
# The guest's root is this machine's, read-only, under a layer in memory.
#
#   vm.sh fetch CACHE                  download the kernel and make an initramfs, unless CACHE has them
#   vm.sh boot CACHE DIR [QEMU_ARG]... become QEMU; killing it cuts the power
#
# The guest reaches what QEMU reaches, so boot refuses any network but a private, loopback-only one.
# DIR/qmp.sock takes QMP, and DIR/console.log has the console. DIR/shared is writable on both
# sides, under the same path. The guest creates "up" there, and runs each NAME.job that appears,
# leaving its output in NAME.out and then its exit status in NAME.status. It looks for jobs every
# three seconds, and at once when a line is written to DIR/bell.in.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

write_init() {
	cat <<-'INIT'
		#!/bin/busybox sh
		/bin/busybox --install -s /bin
		set -e
		for module in /modules/*; do insmod "$module"; done
		options=trans=virtio,version=9p2000.L,msize=512000
		mkdir /host /layer /new
		mount -t 9p -o $options,ro,cache=loose host /host
		mount -t tmpfs layer /layer
		mkdir /layer/upper /layer/work
		mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /new
		mount -t proc proc /new/proc
		mount -t sysfs sysfs /new/sys
		mount -t devtmpfs dev /new/dev
		mount -t tmpfs run /new/run
		ln -s /proc/self/fd /new/dev/fd
		# The kernel passes rig_cache and rig_shared on from its command line.
		mkdir -p "/new$rig_shared" /new/usr/lib/modules
		mount -t 9p -o $options shared "/new$rig_shared"
		mount --bind "/new$rig_cache/kernel/lib/modules" /new/usr/lib/modules
		ip link set lo up
		ip link set eth0 up
		ip address add 10.0.2.15/24 dev eth0
		ip route add default via 10.0.2.2
		exec switch_root /new /bin/bash "$rig_shared/serve.sh"
	INIT
}

write_job_server() {
	cat <<-'SERVE'
		export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run BERTH_TEST_GUEST=1
		echo guest >/proc/sys/kernel/hostname
		exec 3</dev/ttyS1
		cd "$rig_shared" && : >up
		while :; do
			for job in *.job; do
				[ -e "$job" ] || continue
				name=${job%.job}
				mv "$job" "$name.sh"
				(bash "$name.sh" </dev/null 3<&- >"$name.out" 2>&1; echo $? >"$name.tmp"; mv "$name.tmp" "$name.status") &
			done
			read -rt 3 -u 3 # looking is dear under emulation
		done
	SERVE
}

fetch() {
	mkdir -p "$cache"
	cd "$cache"
	exec 9>lock
	flock 9
	write_init >init.new
	if [ -e initrd.cpio ] && cmp -s init.new initrd/init; then return; fi

	rm -rf kernel initrd initrd.cpio ./*.deb
	apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2; exit}')"
	dpkg-deb --extract linux-image-*.deb kernel
	rm linux-image-*.deb
	local version module count=100
	version=$(ls kernel/lib/modules)
	depmod --basedir kernel "$version"

	mkdir -p initrd/{bin,modules}
	cp "$(command -v busybox)" initrd/bin/
	install -m 755 init.new initrd/init
	modprobe --dirname "$cache/kernel" --set-version "$version" --show-depends --all \
		virtio_pci virtio_net virtio_blk 9pnet_virtio 9p overlay loop fuse |
		awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
		while read -r module; do cp "$module" "initrd/modules/$((count++)).ko"; done
	(cd initrd && find . | cpio --create --format=newc --quiet) >initrd.new
	mv initrd.new initrd.cpio
}

boot() {
	local dir
	dir=$(realpath -m "${1:?usage: vm.sh boot CACHE DIR}")
	shift
	if [ "$(ip -oneline link show up | awk '{print $2}')" != lo: ]; then
		echo "the guest would reach this machine's network: run under 'unshare --net' with only lo up" >&2
		exit 1
	fi
	mkdir -p "$dir/shared"
	rm -f "$dir"/shared/{up,*.job} "$dir"/bell.{in,out}
	mkfifo "$dir"/bell.{in,out}
	write_job_server >"$dir/shared/serve.sh"
	# Emulation needs no /dev/kvm, which build machines seldom have in working order. It copies and clears
	# memory a byte at a time on newer CPU models, so the guest gets an old one and clears no more than it must.
	local quick="mitigations=off transparent_hugepage=never init_on_alloc=0 norandmaps audit=0 apparmor=0"
	exec qemu-system-x86_64 -accel tcg -cpu Westmere -smp 1 -m "${MEMORY:-1536}" -nodefaults -display none -no-reboot \
		-kernel "$cache"/kernel/boot/vmlinuz-* -initrd "$cache/initrd.cpio" \
		-append "console=ttyS0 quiet panic=-1 $quick no_timer_check rig_cache=\"$cache\" rig_shared=\"$dir/shared\"" \
		-serial "file:$dir/console.log" -serial "pipe:$dir/bell" -qmp "unix:$dir/qmp.sock,server=on,wait=off" \
		-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
		-virtfs "local,path=$dir/shared,mount_tag=shared,security_model=none" \
		-netdev user,id=net,ipv6=off -device virtio-net-pci,netdev=net,romfile= "$@"
}

cache=$(realpath -m "${2:?usage: vm.sh fetch|boot CACHE ...}")
case $1 in
fetch) fetch ;;
boot) boot "${@:3}" ;;
*) echo "unknown command $1: use fetch or boot" >&2 && exit 2 ;;
esac
