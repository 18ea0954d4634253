package ssmdoc_test

import (
	"maps"
	"regexp/syntax"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/ssmdoc"
)

const (
	presigned = "https://bucket.s3.eu-west-1.amazonaws.com/route-purge/0a1b?X-Amz-Credential=AKID%2F20260101&X-Amz-Signature=5ec2e7&x-id=GetObject"
	anyDigest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

type parameter struct{ AllowedPattern string }

func parameters(t *testing.T) map[string]parameter {
	t.Helper()
	var document struct{ Parameters map[string]parameter }
	require.NoError(t, yaml.Unmarshal([]byte(ssmdoc.Content), &document))
	require.NotEmpty(t, document.Parameters)
	return document.Parameters
}

func allowed(name, value string) bool {
	_, err := cloud.Render(ssmdoc.Content, map[string][]string{name: {value}})
	return err == nil
}

func TestEveryPatternIsAnchored(t *testing.T) {
	for name, p := range parameters(t) {
		// Parsed, since ^a|b$ only looks anchored.
		re, err := syntax.Parse(p.AllowedPattern, syntax.Perl)
		require.NoError(t, err, name)
		require.Equal(t, syntax.OpConcat, re.Op, name)
		assert.Equal(t, syntax.OpBeginText, re.Sub[0].Op, name)
		assert.Equal(t, syntax.OpEndText, re.Sub[len(re.Sub)-1].Op, name)
	}
}

func TestEveryParameterRefusesShellMetacharacters(t *testing.T) {
	good := map[string]string{
		"Url": presigned, "PauseBird": "true", "TimeoutSeconds": "60",
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(parameters(t))), slices.Collect(maps.Keys(good)))
	for name, value := range good {
		require.True(t, allowed(name, value), name)
		refused := "'\"`$\\;|<>(){}[]*!# \t\r\n\x00"
		if name != "Url" {
			refused += "&?~" // a URL needs these, and they mean nothing between the script's quotes
		}
		for _, c := range refused {
			for _, at := range []int{0, len(value) / 2, len(value)} {
				bad := value[:at] + string(c) + value[at:]
				assert.False(t, allowed(name, bad), "%s takes %q", name, bad)
			}
		}
	}
}

func TestParametersRefuseWhatTheFunctionNeverSends(t *testing.T) {
	for _, c := range []struct{ name, value string }{
		{"Url", "http://example.com/route-purge"},
		{"Url", "file:///bin/true"},
		{"Sha256", anyDigest},
		{"Path", "/opt/bin/route-purge"},
		{"TimeoutSeconds", "4"},
	} {
		assert.False(t, allowed(c.name, c.value), "%s takes %.60q", c.name, c.value)
	}
}

// A deploy writes the path between single quotes in the script.
func TestAPathHasNoShellMetacharacter(t *testing.T) {
	require.Regexp(t, config.PathPattern, "/opt/bin/route-purge")
	for _, c := range "'\"`$\\;|<>(){}[]*!#&?~@ \t\r\n\x00" {
		assert.NotRegexp(t, config.PathPattern, "/opt/"+string(c)+"/route-purge")
		assert.NotRegexp(t, config.PathPattern, "/opt/route-purge"+string(c))
	}
}

func TestEveryPurgeTimeoutIsAllowed(t *testing.T) {
	for timeout, want := range map[time.Duration]string{time.Second: "timeout='5'", 48 * time.Hour: "timeout='172800'"} {
		script, err := cloud.Render(ssmdoc.Content, ssmdoc.Parameters{URL: presigned, Timeout: timeout}.Values())
		require.NoError(t, err)
		assert.Contains(t, script, want)
		assert.NotContains(t, script, "{{")
	}
}
