#!/bin/bash
# Real Keystone, Cinder, Placement and Nova from Debian's Python packages, on SQLite and with no
# message broker. Volumes go to the pool "rbd" of the cluster that ceph.sh started.
#
#   openstack.sh DIR CEPH_CONF
#
# Prints "ready", then runs until its standard input ends. Run it in a private network namespace.
# It leaves in DIR: clouds.yaml, with the cloud "admin", and each service's log.
#
#   ADDRESS=127.0.0.1  where to listen
#   PORT=15000         Keystone's port; the next four are used too
#   COMPUTE=1          also start Nova and Placement
set -euo pipefail

usage="usage: openstack.sh DIR CEPH_CONF"
dir=$(realpath -m "${1:?$usage}")
ceph_conf=$(realpath "${2:?$usage}")
here=$(dirname "$(realpath "$0")")/openstack
addr=${ADDRESS:-127.0.0.1}
port=${PORT:-15000}
keystone=http://$addr:$port/v3
account="auth_type = password
auth_url = $keystone
username = admin
password = rig-admin-password
project_name = admin
user_domain_id = default
project_domain_id = default"
export RIG_DIR=$dir RIG_ADDR=$addr RIG_PORT=$port RIG_CEPH_CONF=$ceph_conf RIG_VOLUME_KEY=00112233445566778899aabbccddeeff no_proxy='*'

if [ -n "$(ls -A "$dir" 2>/dev/null)" ]; then
	echo "$dir is not empty" >&2
	exit 1
fi
mkdir -p "$dir/state"
declare -A pids=()
trap 'kill -KILL "${pids[@]}" 2>/dev/null; wait 2>/dev/null' EXIT

# configure SERVICE writes the settings that all share, then standard input.
configure() {
	cat >"$dir/$1.conf" <<-CONF
		[DEFAULT]
		use_stderr = true
		default_log_levels = alembic=WARN,keystonemiddleware=WARN,migrate=WARN,oslo_messaging=ERROR,routes=WARN,sqlalchemy=WARN,stevedore=WARN,taskflow=WARN
		host = rig
		my_ip = $addr
		state_path = $dir/state
		service_down_time = 86400
		report_interval = 600
		rpc_response_timeout = 300
		[oslo_concurrency]
		lock_path = $dir/state
		[database]
		connection = sqlite:///$dir/$1.db?timeout=60
		sqlite_synchronous = false
		[keystone_authtoken]
		www_authenticate_uri = $keystone
		interface = public
		service_token_roles_required = true
		$account
		$(cat)
	CONF
}

start() {
	/usr/bin/python3 -B "$here/run_$1.py" --config-file "$dir/$1.conf" >"$dir/$1.log" 2>&1 </dev/null &
	pids[$1]=$!
}

# await SERVICE URL
await() {
	until curl --silent --noproxy '*' --max-time 10 --output /dev/null "$2"; do
		if ((SECONDS > 900)) || ! kill -0 "${pids[$1]}" 2>/dev/null; then
			echo "$1 did not start:" >&2
			tail -n 40 "$dir/$1.log" >&2
			return 1
		fi
		sleep 0.3
	done
}

configure keystone <<-CONF
	[cache]
	enabled = true
	backend = dogpile.cache.memory
	[identity]
	password_hash_rounds = 4
	[token]
	expiration = 86400
	[fernet_tokens]
	key_repository = $dir/fernet
	[fernet_receipts]
	key_repository = $dir/fernet
	[credential]
	key_repository = $dir/fernet
CONF
configure placement <<-CONF
	[placement_database]
	connection = sqlite:///$dir/placement.db?timeout=60
	sqlite_synchronous = false
	sync_on_startup = true
CONF
configure cinder <<-CONF
	[DEFAULT]
	transport_url = fake://
	api_paste_config = $here/paste.ini
	resource_query_filters_file = $here/filters.json
	osapi_volume_listen = $addr
	osapi_volume_listen_port = $((port + 1))
	osapi_max_limit = 5
	enabled_backends = ceph,iscsi
	default_volume_type = ceph
	quota_volumes = 100
	quota_snapshots = 100
	[ceph]
	volume_backend_name = ceph
	volume_driver = __main__.SlowRBDDriver
	rbd_ceph_conf = $ceph_conf
	rbd_user = user
	rbd_pool = rbd
	[iscsi]
	volume_backend_name = iscsi
	volume_driver = __main__.HollowISCSIDriver
	[nova]
	$account
	[key_manager]
	backend = cinder.keymgr.conf_key_mgr.ConfKeyManager
	fixed_key = $RIG_VOLUME_KEY
CONF
configure nova <<-CONF
	[DEFAULT]
	transport_url = fake:/
	compute_driver = fake.HotPlugDriver
	enabled_apis = osapi_compute
	osapi_compute_listen = $addr
	osapi_compute_listen_port = $((port + 2))
	heal_instance_info_cache_interval = 0
	update_resources_interval = 86400
	sync_power_state_interval = -1
	[wsgi]
	api_paste_config = $here/paste.ini
	[api_database]
	connection = sqlite:///$dir/nova_api.db?timeout=60
	sqlite_synchronous = false
	[vnc]
	enabled = false
	[glance]
	endpoint_override = http://$addr:$((port + 4))
	[neutron]
	endpoint_override = http://$addr:$((port + 4))
	$account
	[placement]
	$account
	[service_user]
	send_service_user_token = true
	$account
CONF
for database in keystone placement cinder nova nova_api nova_cell0; do
	/usr/bin/python3 -Sc 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute("pragma journal_mode=wal")' "$dir/$database.db"
done

for service in keystone cinder ${COMPUTE:+placement nova}; do start "$service"; done
await keystone "$keystone"
/usr/bin/python3 -B "$here/seed.py" catalog
if [ -n "${COMPUTE:-}" ]; then
	await placement "http://$addr:$((port + 3))/"
	touch "$dir/catalog-ready"
	await nova "http://$addr:$((port + 2))/"
	/usr/bin/python3 -B "$here/seed.py" flavor
fi
await cinder "http://$addr:$((port + 1))/"
/usr/bin/python3 -B "$here/seed.py" types
echo ready
cat >/dev/null
