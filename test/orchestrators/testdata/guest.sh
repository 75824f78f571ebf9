# What the scripts for the guest share. They run in the folder that the test
# reads too, where each server leaves NAME.log.
set -euo pipefail
[ -n "${BERTH_TEST_GUEST:-}" ] || { echo "orchestrators change cgroups and sysctls, so this runs only in a guest" >&2; exit 1; }

start() {
	setsid "$@" </dev/null >>"$1.log" 2>&1 &
	echo $! >"$1.pid"
}

await() {
	local deadline=$((SECONDS + 600))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline)) || { echo "gave up on: $*" >&2; return 1; }
		sleep 1
	done
}

prepare_node() {
	mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup
	for dir in /var/lib/berth "$@"; do
		mkdir -p "$dir"
		mount -t tmpfs state "$dir"
	done
	mount --make-rshared /
	mkdir -p /etc/berth /run/image/{bin,etc}
	cp /etc/{passwd,group} /run/image/etc/
	cp "$(command -v busybox)" /run/image/bin/
	for name in sh cat sleep; do ln -s busybox "/run/image/bin/$name"; done
}

berth_is_up() { curl -fsS --unix-socket /var/lib/berth/berth.sock http://berth/healthz; }

start_berth() {
	start berth agent
	await berth_is_up
}

kill_and_start_berth() {
	kill -KILL "$(cat berth.pid)"
	await eval '! berth_is_up'
	start_berth
}

nothing_is_left() {
	local left
	left=$(berth ls -q; losetup --list; find /var/lib/berth/plugins -type f -size +1M; grep /dev/loop /proc/mounts || true)
	[ -z "$left" ] || { echo "left behind: $left" >&2; return 1; }
}
