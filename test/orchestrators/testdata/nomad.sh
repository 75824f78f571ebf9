# Runs the examples of docs/csi-driver.md on one Nomad agent. The test has put them here.
. ./guest.sh
prepare_node /opt/nomad/data
cp config.yaml /etc/berth/
start_berth

# Left to its defaults, Nomad would probe cloud metadata addresses, Consul, Vault and an update server.
cat >agent.hcl <<'END'
data_dir             = "/opt/nomad/data"
disable_update_check = true
consul {
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}
server { heartbeat_grace = "10m" }
client {
  cpu_total_compute = 4000
  chroot_env { "/run/image" = "/" }
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "exec,raw_exec"
  }
}
END
start nomad agent -dev -log-level=info -config agent.hcl

# The nomad command takes seconds to start under emulation, so waiting uses the API.
api() { curl -fsS "http://127.0.0.1:4646/v1/$1" "${@:2}"; }
holds() { api "$1" | jq -e "$2"; }
await holds nodes '.[0].Status == "ready"'
nomad job run -detach berth.nomad.hcl
await holds plugin/csi/berth '.NodesHealthy == 1 and .ControllersHealthy == 1'
nomad volume create db.hcl

# run_job NAME runs the manual's job under another name, and prints its output.
run_job() {
	sed "s/^job \"[a-z]*\"/job \"$1\"/" count.hcl >"$1.hcl"
	nomad job run -detach "$1.hcl" >&2
	await holds "job/$1/allocations" 'any(.ClientStatus == "complete" or .ClientStatus == "failed")'
	api "job/$1/allocations" | jq -r '.[].TaskStates[].Events[].DisplayMessage' >&2
	cat "/opt/nomad/data/alloc/$(api "job/$1/allocations" | jq -r '.[0].ID')"/alloc/logs/*.stdout.0
}
first=$(run_job first)
kill_and_start_berth
second=$(run_job second)
echo "the jobs read: $first, then" $second

await holds 'volumes?type=csi' 'all(.CurrentReaders + .CurrentWriters == 0)'
await nomad volume delete db
nothing_is_left
