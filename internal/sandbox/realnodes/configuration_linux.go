package realnodes

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// As under Calico, the nodes form a full mesh, each has a blackhole for its own pods, and the routes outlive BIRD.
// A node calls the nodes that were there before it, and accepts the calls of those that come later.
const (
	birdConfiguration = `router id %s;
protocol device {}
protocol static { ipv4; route %s blackhole; }
protocol kernel { persist; scan time 2; ipv4 { export all; }; }
template bgp mesh {
	local as 64512;
	direct;
	connect delay time 1;
	connect retry time 1;
	error wait time 1, 2;
	ipv4 { import all; export where source = RTS_STATIC; next hop self; };
}
protocol bgp from mesh { neighbor range %s as 64512; }
`
	birdPeer = "protocol bgp from mesh { neighbor %s as 64512; }\n"
)

const cniConfiguration = `{
	"cniVersion": "1.0.0",
	"name": "pods",
	"plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]
}`

// Root may lack CAP_SYS_RESOURCE, so containerd and the kubelet ask for no lower OOM score or higher limit than they have.
const (
	containerdConfiguration = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = %q, conf_dir = %q }
`
	kubeletConfiguration = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: aws:///us-east-1a/%s
maxOpenFiles: %d
oomScoreAdj: 0
enableServer: false
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failSwapOn: false
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
# The disk and the memory are the host's, and however full they are, the kubelet is to evict nothing.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
`
)

// writeConfiguration fills the node's directory with what init.sh needs.
func (n *Node) writeConfiguration(packages string, peers []*Node) error {
	var openFiles syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &openFiles); err != nil {
		return err
	}
	bird := fmt.Sprintf(birdConfiguration, n.Address, podNetwork(n.number), nodeNetwork)
	for _, peer := range peers {
		bird += fmt.Sprintf(birdPeer, peer.Address)
	}
	cni := filepath.Join(n.dir, "cni")
	if err := os.MkdirAll(cni, 0o755); err != nil {
		return err
	}
	for name, content := range map[string]string{
		"init.sh":           initScript,
		"bird.conf":         bird,
		"cni/pods.conflist": fmt.Sprintf(cniConfiguration, podNetwork(n.number)),
		"containerd.toml":   fmt.Sprintf(containerdConfiguration, Image, filepath.Join(packages, "usr/lib/cni"), cni),
		"kubelet.yaml":      fmt.Sprintf(kubeletConfiguration, n.Instance, openFiles.Max),
	} {
		if err := os.WriteFile(filepath.Join(n.dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}
