package tags_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/tags"
)

func TestTagsNameOneClusterExactly(t *testing.T) {
	for key, value := range map[string]string{
		"kubernetes.io/cluster/demo":                        "",
		"sigs.k8s.io/cluster-api-provider-aws/cluster/demo": "owned",
		"eks:cluster-name":                                  "demo",
		"KubernetesCluster":                                 "demo",
	} {
		set := tags.Set{key: value, "Name": "demo-2"}
		assert.True(t, set.Name("demo"), key)
		assert.False(t, set.Name("dem"), key)
		assert.False(t, set.Name("demo-2"), key)
		assert.Contains(t, tags.ClusterKeys("demo"), key)
	}
}
