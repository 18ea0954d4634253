package ssmdoc_test

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/tags"
	"github.com/offramp/offramp/ssmdoc"
)

const templatePath = "../template.yaml"

func readTemplate(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(templatePath)
	require.NoError(t, err)
	return string(data)
}

// CloudFormation may hand a template's numbers on as strings, where SSM's maxChars and minChars take only numbers.
func TestTheDocumentsParametersHaveOnlyStrings(t *testing.T) {
	var document struct {
		Parameters map[string]map[string]yaml.Node `yaml:"parameters"`
	}
	require.NoError(t, yaml.Unmarshal([]byte(ssmdoc.Content), &document))
	require.NotEmpty(t, document.Parameters)
	for name, fields := range document.Parameters {
		for field, value := range fields {
			assert.Equal(t, "!!str", value.Tag, "%s of %s", field, name)
		}
	}
}

func TestTemplateSetsEverySetting(t *testing.T) {
	template := readTemplate(t)
	for field := range reflect.TypeFor[config.Settings]().Fields() {
		// Lambda turns the function's MemorySize into its variable.
		name := strings.Replace(field.Tag.Get("env"), "AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "MemorySize", 1)
		assert.Contains(t, template, " "+name+": !", "no parameter sets %s", name)
	}
	assert.Contains(t, template, "'"+config.PathPattern+"'", "RoutePurgePath and ROUTE_PURGE_PATH have one pattern")
}

// cfn-lint does not look inside the policies that are JSON text.
func TestTemplateLimitsHooksAndCommandsToTheClustersTags(t *testing.T) {
	texts := regexp.MustCompile(`(?s)PolicyDocument: !Sub \|\n(.*?\]\s*\})\n`).FindAllStringSubmatch(readTemplate(t), -1)
	require.Len(t, texts, 5)
	for _, text := range texts[2:] { // the first two are for load balancers, which the scenarios test by their tags
		var policy struct {
			Statement []struct {
				Resource  string
				Condition struct{ Null, StringLike, StringEquals map[string]string }
			}
		}
		require.NoError(t, json.Unmarshal([]byte(text[1]), &policy))

		var keys []string
		for _, s := range policy.Statement {
			require.Equal(t, 1, len(s.Condition.Null)+len(s.Condition.StringLike)+len(s.Condition.StringEquals), s.Resource)
			for key, value := range s.Condition.Null {
				assert.NotContains(t, key, "ssm:", "AWS's own policies for SendCommand use StringLike")
				assert.Equal(t, "false", value, key)
				keys = append(keys, strings.SplitN(key, "/", 2)[1])
			}
			for key, value := range s.Condition.StringLike {
				assert.Equal(t, "*", value, key)
				keys = append(keys, strings.SplitN(key, "/", 2)[1])
			}
			for key, value := range s.Condition.StringEquals {
				assert.Equal(t, "${ClusterName}", value, key)
				keys = append(keys, strings.SplitN(key, "/", 2)[1])
			}
		}
		assert.ElementsMatch(t, tags.ClusterKeys("${ClusterName}"), keys)
	}
}
