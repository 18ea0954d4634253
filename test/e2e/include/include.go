//go:build e2e

// Package include stands in for CloudFormation's AWS::Include, by which template.yaml gets its SSM document.
package include

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// Document returns the document of a stack that is deployed from the template, with that RoutePurgePath.
func Document(t testing.TB, template, routePurgePath string) string {
	var file struct {
		Resources map[string]struct {
			Properties struct {
				Content struct {
					Transform struct {
						Name       string            `yaml:"Name"`
						Parameters map[string]string `yaml:"Parameters"`
					} `yaml:"Fn::Transform"`
				} `yaml:"Content"`
			} `yaml:"Properties"`
		} `yaml:"Resources"`
	}
	text, err := os.ReadFile(template)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &file))
	transform := file.Resources["RoutePurgeDocument"].Properties.Content.Transform
	require.Equal(t, "AWS::Include", transform.Name)
	snippet, err := os.ReadFile(filepath.Join(filepath.Dir(template), transform.Parameters["Location"]))
	require.NoError(t, err)
	return resolve(t, snippet, routePurgePath)
}

// DocumentFor returns the document that a build makes for these programs. project is the checkout.
func DocumentFor(t testing.TB, project, routePurgePath string, programs ...string) string {
	snippet, err := exec.CommandContext(t.Context(), filepath.Join(project, "hack/pin-document"), programs...).Output()
	require.NoError(t, err)
	return resolve(t, snippet, routePurgePath)
}

func resolve(t testing.TB, snippet []byte, routePurgePath string) string {
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		if n.Kind == yaml.MappingNode && n.Content[0].Value == "Fn::Sub" {
			*n = *n.Content[1]
			n.Value = strings.ReplaceAll(n.Value, "${RoutePurgePath}", routePurgePath)
			require.NotContains(t, n.Value, "${", "CloudFormation would take this for a parameter")
		}
		for _, child := range n.Content {
			walk(child)
		}
	}
	var document yaml.Node
	require.NoError(t, yaml.Unmarshal(snippet, &document))
	walk(&document)
	text, err := yaml.Marshal(&document)
	require.NoError(t, err)
	return string(text)
}
