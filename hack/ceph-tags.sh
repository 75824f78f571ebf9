#!/bin/sh
# Prints the build tags for the installed Ceph headers: "ceph" and the release
# that go-ceph must keep to. Prints nothing without headers or without cgo.
[ "$("${GO:-go}" env CGO_ENABLED)" = 1 ] || exit 0

# librbd's minor version follows Ceph's major one.
minor=$(printf '#include <rbd/librbd.h>\nLIBRBD_VER_MINOR\n' | ${CC:-gcc} ${CGO_CFLAGS:-} -E -P - 2>/dev/null | tail -n 1)
case $minor in
15) echo ceph,octopus ;;
16) echo ceph,pacific ;;
17) echo ceph,quincy ;;
18) echo ceph,reef ;;
19) echo ceph,squid ;;
[2-9][0-9]) echo ceph ;;
esac
