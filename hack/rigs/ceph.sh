#!/bin/bash
# A throwaway Ceph cluster with cephx: one monitor, one OSD in memory, and the pool "rbd".
#
#   ceph.sh DIR
#
# Prints "ready", then runs until its standard input ends. Run it in a private network namespace.
# It leaves in DIR: ceph.conf (for CEPH_CONF), keyring, admin.key, user.key and run/*.pid.
# client.user has "profile rbd" on the pool "rbd" only.
#
#   ADDRESS=127.0.0.1  where to listen
#   ADDRESS6=::1       also listen on this IPv6 address
#   PORT=3300          the monitor's msgr2 port; msgr1 is on the next one
#   MANAGER=1          also start ceph-mgr, without which there are no usage figures or quotas
set -euo pipefail

dir=$(realpath -m "${1:?usage: ceph.sh DIR}")
address=${ADDRESS:-127.0.0.1}
port=${PORT:-3300}
fsid=$(</proc/sys/kernel/random/uuid)
osd_id=$(</proc/sys/kernel/random/uuid)
monitor="[v2:$address:$port,v1:$address:$((port + 1))${ADDRESS6:+,v2:[$ADDRESS6]:$port,v1:[$ADDRESS6]:$((port + 1))}]"
export CEPH_CONF=$dir/ceph.conf

write_config() {
	cat >"$CEPH_CONF" <<-CONF
		[global]
		fsid = $fsid
		mon_host = $monitor
		public_addr = $address
		cluster_addr = $address
		keyring = $dir/keyring
		run_dir = $dir/run
		crash_dir = $dir/log
		log_file = $dir/log/\$name.log
		mon_cluster_log_file = $dir/log/cluster.log
		auth_allow_insecure_global_id_reclaim = false
		osd_pool_default_size = 1
		osd_pool_default_pg_autoscale_mode = off
		osd_crush_chooseleaf_type = 0
		mon_allow_pool_delete = true
		mon_data_avail_crit = 0
		# Commit maps and report usage at once.
		paxos_propose_interval = 0.02
		paxos_min_wait = 0.01
		mgr_stats_period = 1
		mgr_tick_period = 1
		[mon]
		mon_data = $dir/mon
		[mgr]
		mgr_data = $dir/mgr
		# No Python modules: they take seconds to load, and usage figures need none.
		mgr_module_path = $dir/mgr
		[osd]
		osd_data = $dir/osd
		osd_objectstore = memstore
		memstore_device_bytes = $((8 << 30))
		osd_class_update_on_start = false
		[client]
		log_file = /dev/null
	CONF
}

# add_key NAME [--cap SERVICE CAPABILITY]...
add_key() { ceph-authtool "$dir/keyring" --gen-key --name "$@"; }

make_keys() {
	ceph-authtool --create-keyring "$dir/keyring"
	add_key mon. --cap mon 'allow *'
	add_key osd.0 --cap mon 'profile osd' --cap mgr 'profile osd' --cap osd 'allow *'
	add_key mgr.a --cap mon 'profile mgr' --cap osd 'allow *'
	add_key client.admin --cap mon 'allow *' --cap mgr 'allow *' --cap osd 'allow *'
	add_key client.user --cap mon 'profile rbd' --cap osd 'profile rbd pool=rbd'
	for user in admin user; do
		ceph-authtool "$dir/keyring" --print-key --name "client.$user" | tr -d '\n' >"$dir/$user.key"
	done
}

# start KIND ID
start() {
	"ceph-$1" --foreground --id "$2" </dev/null >"$dir/log/$1.out" 2>&1 &
	echo $! >"$dir/run/$1.pid"
}

stop() {
	# shellcheck disable=SC2046
	kill -KILL $(jobs -p) 2>/dev/null || true
	wait 2>/dev/null
}

if [ -e "$CEPH_CONF" ]; then
	echo "$dir already holds a cluster: give a new directory" >&2
	exit 1
fi
trap stop EXIT
mkdir -p "$dir"/{run,log,mon,mgr,osd}
{
	write_config
	make_keys
	monmaptool --create --fsid "$fsid" --addv a "$monitor" "$dir/monmap"
	ceph-mon --id a --mkfs --monmap "$dir/monmap" --keyring "$dir/keyring"
	cp "$dir/keyring" "$dir/mon/keyring"
	start mon a
	ceph-osd --id 0 --mkfs --osd-uuid "$osd_id" --no-mon-config
	timeout 120 ceph osd create "$osd_id"
	start osd 0
	if [ -n "${MANAGER:-}" ]; then start mgr a; fi
	timeout 120 ceph osd pool create rbd 8
	timeout 120 rbd pool init rbd # writes, and so waits for the OSD
} >&2 </dev/null
echo ready
cat >/dev/null
