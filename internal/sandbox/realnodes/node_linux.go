package realnodes

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

//go:embed init.sh
var initScript string

const systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

// Node is one machine. It is named as on EC2, and its provider id names Instance.
type Node struct {
	Name, Instance, Address string

	cluster *Cluster
	number  int
	dir     string
	// init is the first process of the node's PID namespace, so all the others end with it.
	init   *exec.Cmd
	cable  *netlink.Veth
	killed atomic.Bool
	exited chan struct{}
}

func newNode(c *Cluster, number int) *Node {
	address := nodeAddress(number)
	return &Node{
		Name:     "ip-" + strings.ReplaceAll(address, ".", "-") + ".ec2.internal",
		Instance: fmt.Sprintf("i-0%016x", number),
		Address:  address,
		cluster:  c,
		number:   number,
		dir:      filepath.Join(c.state, fmt.Sprint("node-", number)),
		exited:   make(chan struct{}),
	}
}

// boot starts the node's programs. Its BIRD calls those of its peers.
func (n *Node) boot(peers []*Node) error {
	packages, err := controlplane.Tool("node")
	if err != nil {
		return err
	}
	cgroups, err := hierarchies()
	if err != nil {
		return err
	}
	if err := n.writeConfiguration(packages, peers); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(n.dir, "init.log"))
	if err != nil {
		return err
	}
	defer log.Close()

	// A cgroup namespace has its root where the process is when it is made, so the shell waits until it has been moved.
	n.init = exec.Command("sh", "-c", "read -r _ && exec unshare --cgroup bash init.sh")
	n.init.Dir = n.dir
	n.init.Env = n.environment(packages, cgroups)
	n.init.Stdout = log
	n.init.Stderr = log
	n.init.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Unshareflags: syscall.CLONE_NEWNS,
	}
	proceed, err := n.init.StdinPipe()
	if err != nil {
		return err
	}
	defer proceed.Close()
	if err := n.init.Start(); err != nil {
		return err
	}
	go func() {
		_ = n.init.Wait()
		close(n.exited)
	}()

	for _, h := range cgroups {
		if err := h.add(cgroupPrefix(n.cluster.state)+strconv.Itoa(n.number), n.init.Process.Pid); err != nil {
			return err
		}
	}
	if err := n.connect(); err != nil {
		return fmt.Errorf("joining the bridge: %w", err)
	}
	if err := n.Forward(n.cluster.apiAddress()); err != nil {
		return err
	}
	_, err = fmt.Fprintln(proceed)
	return err
}

func (n *Node) environment(packages string, cgroups []hierarchy) []string {
	var controllers []string
	for _, h := range cgroups {
		controllers = append(controllers, h.controllers)
	}
	return []string{
		"PATH=" + packages + "/usr/bin:" + packages + "/usr/sbin:" + systemPath,
		"HOME=" + n.dir,
		"PACKAGES=" + packages,
		"IMAGE=" + n.cluster.imagePath(),
		"KUBECONFIG=" + n.cluster.AdminKubeconfig(),
		"NODE_NAME=" + n.Name,
		"NODE_ADDRESS=" + n.Address,
		"POD_NETWORK=" + podNetwork(n.number),
		"CGROUP_V1_HIERARCHIES=" + strings.Join(controllers, " "),
	}
}

// checkReady succeeds once pods can be scheduled to the node, and it can reach the pods of every node.
func (n *Node) checkReady(ctx context.Context) error {
	node, err := n.cluster.core.Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	if !ready || len(node.Spec.Taints) > 0 {
		return fmt.Errorf("it has the conditions %v and the taints %v", node.Status.Conditions, node.Spec.Taints)
	}
	routes, err := n.BirdRoutes()
	if err != nil {
		return err
	}
	for _, other := range n.cluster.Nodes() {
		if !slices.Contains(routes, podNetwork(other.number)) {
			return fmt.Errorf("it has no route to the pods of %s", other.Name)
		}
	}
	return nil
}

// RunScript runs a script on the node as the SSM agent does, from a file in a directory of its own.
func (n *Node) RunScript(ctx context.Context, script string) cloud.Output {
	const agent = `file=$(mktemp -d -p /var/lib)/_script.sh && cat >"$file" && exec sh "$file"`
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, "nsenter", "--all", "--target", strconv.Itoa(n.init.Process.Pid), "sh", "-c", agent)
	cmd.Env = []string{"PATH=" + systemPath}
	cmd.Stdin = strings.NewReader(script)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(&stderr, err)
	}
	return cloud.Output{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Kill cuts the node's power, and returns when its processes have ended. Its Node stays. Kill may be repeated.
func (n *Node) Kill() error {
	var err error
	if n.killed.CompareAndSwap(false, true) {
		// The cable goes first, since a machine without power doesn't close its connections.
		err = errors.Join(netlink.LinkDel(n.cable), n.init.Process.Kill())
	}
	<-n.exited
	return err
}

// Logs returns the end of the log of each of the node's programs and containers.
func (n *Node) Logs() string {
	const most = 1500
	programs, _ := filepath.Glob(filepath.Join(n.dir, "*.log"))
	containers, _ := filepath.Glob(filepath.Join(n.dir, "log/pods/*/*/*.log"))
	var all strings.Builder
	for _, path := range slices.Concat(programs, containers) {
		log, _ := os.ReadFile(path)
		fmt.Fprintf(&all, "== %s\n%s\n", strings.TrimPrefix(path, n.cluster.state), log[max(0, len(log)-most):])
	}
	return all.String()
}
