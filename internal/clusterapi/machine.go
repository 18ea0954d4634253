// Package clusterapi tells what a Node's Cluster API Machine allows.
package clusterapi

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"
	kcpCleanup        = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup"
	excludeDraining   = "machine.cluster.x-k8s.io/exclude-node-draining"
	excludeVolumeWait = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"
)

// Verdict has the reasons to skip the drain and the volume wait. Its zero value allows both.
type Verdict struct {
	SkipDrain   string
	SkipVolumes string
}

// machine has the fields that v1beta1 and v1beta2 share.
type machine struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Deletion struct {
			WaitForPreTerminateHookStartTime string `json:"waitForPreTerminateHookStartTime"`
		} `json:"deletion"`
	} `json:"status"`
}

func (m machine) verdict() (v Verdict) {
	subject := "the Machine " + m.Namespace + "/" + m.Name
	if m.leftEtcd() || m.Status.Deletion.WaitForPreTerminateHookStartTime != "" {
		reason := subject + " is past its pre-terminate hook, so its kubelet may have stopped"
		return Verdict{SkipDrain: reason, SkipVolumes: reason}
	}
	if metav1.HasAnnotation(m.ObjectMeta, excludeDraining) {
		v.SkipDrain = subject + " has the annotation " + excludeDraining
	}
	if metav1.HasAnnotation(m.ObjectMeta, excludeVolumeWait) {
		v.SkipVolumes = subject + " has the annotation " + excludeVolumeWait
	}
	return v
}

// leftEtcd reports whether KubeadmControlPlane has removed the machine's etcd
// member. It takes its annotation off when it has.
func (m machine) leftEtcd() bool {
	ownedByKCP := slices.ContainsFunc(m.OwnerReferences, func(o metav1.OwnerReference) bool {
		return o.Kind == "KubeadmControlPlane" && strings.HasPrefix(o.APIVersion, "controlplane.cluster.x-k8s.io/")
	})
	return ownedByKCP && metav1.HasLabel(m.ObjectMeta, controlPlaneLabel) && !metav1.HasAnnotation(m.ObjectMeta, kcpCleanup)
}
