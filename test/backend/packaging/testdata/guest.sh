#!/bin/bash
# Boots systemd twice in a container inside the test's guest, with Berth's units,
# a service that uses a volume, and a stand-in for the network.
#
#   guest.sh DEB EXAMPLES
#
# EXAMPLES is a script that does what the manual says.
set -euo pipefail
[ "${BERTH_TEST_GUEST:-}" ] || { echo "this installs a package: run it only in the guest" >&2 && exit 1; }
work=/opt/test
units=/etc/systemd/system
mount -t tmpfs units $units # hides the machine's own
mkdir -p $units/service.d $work/dpkg /var/lib/berth
trap '[ $? = 0 ] || tail -n 100 $work/log' EXIT
step() { echo "${SECONDS}s: $*"; }

# An empty package database spares the guest from reading the machine's.
dpkg --admindir $work/dpkg --force-depends --install "$1" >$work/log 2>&1
cp /usr/lib/systemd/system/{berth*,*.target,systemd-exit.service} $units
printf '[Service]\nStandardOutput=append:%s\nStandardError=inherit\n' $work/log >$units/service.d/log.conf
cat >$units/app.service <<UNIT
[Unit]
Requires=berth-volume@my-db.service
After=berth-volume@my-db.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'mountpoint /run/berth/my-db && echo started >>/run/berth/my-db/history'
ExecStop=/bin/sh -c 'echo stopped >>/run/berth/my-db/history'
UNIT
cat >$units/net.service <<UNIT
[Unit]
Wants=network.target
Before=network.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=/bin/sh -c 'losetup --list --noheadings >$work/devices-at-network-stop'
UNIT
printf '[Unit]\nWants=net.service berth.service\nAfter=net.service berth.service\n' >$units/test.target

inside() { nsenter --target "$systemd" --mount --pid "$@"; }
boot() {
	rm -rf /run/systemd
	unshare --pid --fork --mount-proc --cgroup env -i container=test SYSTEMD_UNIT_PATH=$units \
		/lib/systemd/systemd --system --unit=test.target --log-target=console >>$work/log 2>&1 &
	container=$!
	until [ -S /run/systemd/private ]; do kill -0 $container && sleep 0.2; done
	read -r systemd </proc/$container/task/$container/children || true
	inside systemctl start test.target
}
shut_down() {
	inside systemctl exit || true # it may end before it replies
	wait $container || true
	# Volumes are released before the network stops.
	diff /dev/null $work/devices-at-network-stop
	rm $work/devices-at-network-stop
}

step "first boot"
boot
inside berth create my-db --size 16Mi
inside berth create kept --size 16Mi
kept=$(inside berth mount kept --workload other)
inside touch "$kept/file"
inside systemctl start app.service
mounts=$(grep berth "/proc/$systemd/mountinfo")

step "reload, restart and stop disturb no mount, no user and no helper process"
helper=$(inside sh -c 'sleep infinity >/dev/null & echo $! | tee /sys/fs/cgroup/system.slice/berth.service/cgroup.procs')
inside systemctl reload berth.service
inside systemctl restart berth.service
inside systemctl stop berth.service
inside systemctl start berth.service
inside systemctl is-active app.service
inside kill "$helper"
diff <(echo "$mounts") <(grep berth "/proc/$systemd/mountinfo")

step "shutdown"
shut_down

step "second boot: a claim is back once the agent is ready, and the service stopped before its volume went"
boot
inside test -e "$kept/file"
inside systemctl start app.service
diff <(printf 'started\nstopped\nstarted\n') <(inside cat /run/berth/my-db/history)

step "the manual's service serves from its volume, which goes when it stops"
printf '[Service]\nExecStart=sleep infinity\n' >$units/docker.service
inside bash -euxc "$2" >>$work/log 2>&1
until page=$(busybox wget -qO- http://127.0.0.1:8080/ 2>&1); do
	inside systemctl is-active --quiet site
	sleep 0.2
done
[ "$page" = hello ]
inside berth show site -o json | grep -q '"app": *"site"'
inside systemctl stop site
while inside mountpoint -q /run/berth/site; do sleep 0.2; done

step "with the manual's drop-in, Docker outlasts the agent and does not start without it"
inside systemctl start docker
inside systemctl stop berth.service
inside systemctl is-active docker
echo BERTH_AGENT_FLAGS=--no-such-flag >/etc/default/berth
if inside systemctl restart docker 2>>$work/log; then exit 1; fi
step "done"
