#!/usr/bin/env bash
# Shows the main job on a scratch root, in a mount namespace of its own, and
# checks each thing that it says. Run it as root.
#
#   hack/demo.sh BERTH
set -euo pipefail

program=$(realpath "${1:?usage: hack/demo.sh BERTH}")
if [[ -z ${BERTH_DEMO_ISOLATED-} ]]; then
	if ! unshare --mount true; then
		echo "demo: it needs the right to mount: run it as root, or in a privileged container" >&2
		exit 1
	fi
	BERTH_DEMO_ISOLATED=1 exec unshare --mount --propagation private "$0" "$program"
fi

BERTH_ROOT=$(realpath "$(mktemp -d -t berth-demo.XXXXXX)")
export BERTH_ROOT BERTH_CONFIG=/dev/null

mounts() { findmnt --raw --noheadings --output TARGET | grep -cF "$BERTH_ROOT/" || true; }
devices() { cat /sys/block/loop*/loop/backing_file 2>/dev/null | grep -cF "$BERTH_ROOT/" || true; }

clean_up() {
	"$program" drain --timeout 1m >/dev/null || true
	if (($(mounts) + $(devices) == 0)); then
		rm -rf --one-file-system "$BERTH_ROOT"
	else
		echo "demo: kept $BERTH_ROOT, which is still in use" >&2
	fi
}
trap clean_up EXIT

say() { printf '\n# %s\n' "$*"; }

# berth shows a command and its output, and leaves that in $out.
berth() {
	echo "\$ berth $*"
	out=$("$program" "$@")
	echo "$out"
}

# expect WHAT GOT WANT
expect() {
	echo "  $1: $2"
	[[ $2 == "$3" ]] || { echo "demo: expected $3" >&2; exit 1; }
}

say "Make a disk."
berth create db --size 256Mi

say "Two workloads share it: one device, one global mount, and a bind mount each."
berth mount db --workload web-1
echo "hello from web-1" >"$out/greeting"
berth mount db --workload web-2 --read-only
expect "web-2 reads" "$(<"$out/greeting")" "hello from web-1"
expect "web-2 can write" "$(touch "$out/other" 2>/dev/null && echo yes || echo no)" no
expect "loop devices" "$(devices)" 1
expect "mounts" "$(mounts)" 3
berth ls

say "The device goes with the last of them."
berth unmount db --workload web-1
expect "loop devices" "$(devices)" 1
berth unmount db --workload web-2 --wait --timeout 1m
expect "loop devices" "$(devices)" 0

say "The data is there on the next mount."
berth mount db --workload web-3
expect "web-3 reads" "$(<"$out/greeting")" "hello from web-1"
berth unmount db --workload web-3 --wait --timeout 1m

say "Delete it, and nothing is left behind."
berth delete db
expect "loop devices" "$(devices)" 0
expect "mounts" "$(mounts)" 0
expect "image files" "$(find "$BERTH_ROOT/plugins" -type f -size +1M | wc -l)" 0
