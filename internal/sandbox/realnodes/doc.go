// Package realnodes runs Kubernetes nodes that have a real kubelet, containerd, runc, CNI, kube-proxy and BIRD,
// and a real HAProxy in front of them. It needs Linux and root, but no Docker and no image registry.
//
// The test binary starts itself again in network, mount and PID namespaces of its own: see Main. The control plane
// and the proxy run there, and each node has further namespaces, joined to those by a bridge. Nothing in them
// can reach the host's network, and a node can write only to its own directories, cgroups and network settings.
package realnodes
