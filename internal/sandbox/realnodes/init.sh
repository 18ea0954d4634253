# shellcheck shell=bash
# The first process of a node. Node.boot starts it in the node's directory, with the node's network and cgroups in place.
set -euo pipefail

if [ $$ != 1 ]; then
	echo "init.sh: refusing to run outside a node's namespaces" >&2
	exit 1
fi
dir=$PWD

# The node sees the host's files, but can write only to its own directory.
mount -t proc proc /proc
mount --bind "$dir" "$dir"
cd "$dir"
mkdir lib log sysctl
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs none /run
mount -o remount,bind,ro /
export TMPDIR=/run

# Mounted afresh, /sys shows only the node's own interfaces and cgroups.
umount --recursive --lazy /sys
mount -t sysfs -o ro sysfs /sys
if [ -n "$CGROUP_V1_HIERARCHIES" ]; then
	mount -t tmpfs none /sys/fs/cgroup
	for controllers in $CGROUP_V1_HIERARCHIES; do
		mkdir "/sys/fs/cgroup/${controllers#name=}"
		mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
	done
else
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	# A v2 cgroup can pass its controllers on only when it has no process of its own.
	mkdir /sys/fs/cgroup/init
	echo 1 >/sys/fs/cgroup/init/cgroup.procs
	read -r -a available </sys/fs/cgroup/cgroup.controllers
	echo "${available[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
fi

# Only the network's settings belong to a namespace, so all others are read-only.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# The kubelet insists on these values, so it is shown plain files that have them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	name=${setting%=*}
	echo "${setting#*=}" >"sysctl/${name##*/}"
	mount --bind "sysctl/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward
hostname "$NODE_NAME"

LD_LIBRARY_PATH=$PACKAGES/usr/lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH XTABLES_LIBDIR=$LD_LIBRARY_PATH/xtables

mkdir /run/calico
bird -f -c bird.conf -s /run/calico/bird.ctl &>bird.log &
containerd --config containerd.toml &>containerd.log &
# ctr waits for containerd's socket to answer, but not for it to exist.
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
ctr --namespace k8s.io images import "$IMAGE"
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS" &>kubelet.log &
# With a limit for each core, kube-proxy would resize the whole machine's table of connections.
kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr "$POD_NETWORK" \
	--conntrack-max-per-core 0 --oom-score-adj 0 &>kube-proxy.log &
wait
