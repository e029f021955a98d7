#!/bin/sh
# The guest's first process. It runs the tests, prints their status and powers off.
export PATH=/workloads:/usr/lib/jvm/default-java/bin:/usr/bin:/usr/sbin HOME=/tmp LANG=C.UTF-8
busybox mount -t devtmpfs none /dev
busybox mount -t proc none /proc
busybox mount -t sysfs none /sys
busybox mount -t cgroup2 none /sys/fs/cgroup
busybox ip link set lo up
echo "Linux $(uname -r)"

while read -r argument; do set -- "$@" "$argument"; done </arguments
/tests --test-threads=1 --color=never "$@"
echo "@@ $?"
busybox poweroff -f
