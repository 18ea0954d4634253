package check

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

func TestTheRightsAskedAboutAreThoseOfTheManifests(t *testing.T) {
	for _, g := range []grant{baseGrant, deleteGrant, machineGrant} {
		manifest, err := os.ReadFile(filepath.Join("../..", g.file))
		require.NoError(t, err)
		var granted []right
		for document := range strings.SplitSeq(string(manifest), "\n---") {
			var role rbacv1.Role
			require.NoError(t, yaml.Unmarshal([]byte(document), &role))
			for _, r := range role.Rules {
				for _, group := range r.APIGroups {
					for _, resource := range r.Resources {
						for _, verb := range r.Verbs {
							granted = append(granted, right{verb, group, resource})
						}
					}
				}
			}
		}
		assert.ElementsMatch(t, granted, g.rights, g.file)
	}
}
