// Package tags knows how AWS resources say which cluster they belong to.
package tags

import (
	"slices"
	"strings"
)

// Ignore is the tag that exempts a group or an instance, with the value true.
const Ignore = "offramp/ignore"

// Set is a resource's tags.
type Set map[string]string

// ClusterKeys are the tag keys that can name the cluster, in the key or in the value.
func ClusterKeys(cluster string) []string {
	return slices.Concat(namedInKey(cluster), namedInValue)
}

// Name reports whether the tags name the cluster.
func (s Set) Name(cluster string) bool {
	namesCluster := func(key string) bool { return s[key] == cluster }
	return slices.ContainsFunc(namedInKey(cluster), s.has) || slices.ContainsFunc(namedInValue, namesCluster)
}

func (s Set) has(key string) bool {
	_, ok := s[key]
	return ok
}

// NameSomeCluster reports whether they have a tag by which the cloud controller manager names a cluster.
func (s Set) NameSomeCluster() bool {
	for key := range s {
		if key == "KubernetesCluster" || strings.HasPrefix(key, "kubernetes.io/cluster/") {
			return true
		}
	}
	return false
}

// Ignored reports whether the tags exempt their group or instance.
// kops gives its bastions the cluster's tags, though they make no Nodes.
func (s Set) Ignored() bool {
	for key, value := range s {
		if strings.EqualFold(strings.TrimSpace(key), Ignore) && strings.EqualFold(strings.TrimSpace(value), "true") {
			return true
		}
	}
	return s.has("k8s.io/role/bastion")
}

// Exempted is the reason for leaving such an instance alone.
func Exempted(instance string) string {
	return instance + " or its group has the tag " + Ignore + "=true, or is a bastion"
}

// ControlPlane reports whether the tags are those of one of kops' control-plane groups.
func (s Set) ControlPlane() bool {
	return s.has("k8s.io/role/control-plane") || s.has("k8s.io/role/master")
}

func namedInKey(cluster string) []string {
	return []string{"kubernetes.io/cluster/" + cluster, "sigs.k8s.io/cluster-api-provider-aws/cluster/" + cluster}
}

var namedInValue = []string{"eks:cluster-name", "KubernetesCluster"}
