package docs

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each fault is planted in a copy of the real checkout, so this also fails if the source comes to define its names in a way that namesIn misses.
func TestPlantedFaultsAreFound(t *testing.T) {
	files := readTree(t)
	links := func(_ *testing.T, files tree) []string { return deadLinks(files) }
	for fault, c := range map[string]struct {
		find           func(*testing.T, tree) []string
		path, old, new string
		want           string
	}{
		"a link to no page":      {links, "README.md", "(LICENSE)", "(docs/gone.md)", "README.md points to docs/gone.md, which does not exist"},
		"a link to no heading":   {links, "docs/workloads.md", "(#annotations)", "(#notes)", "docs/workloads.md points to docs/workloads.md#notes, which is no heading there"},
		"a missing picture":      {links, "README.md", "timeline.png", "gone.png", "README.md points to docs/gone.png, which does not exist"},
		"a heading that is code": {links, "docs/troubleshooting.md", "## forced-pod\n", "```\n## forced-pod\n```\n", "template.yaml points to docs/troubleshooting.md#forced-pod, which is no heading there"},
		"a pointer in Go":        {links, "internal/config/config.go", "docs/settings.md", "docs/gone.md", "internal/config/config.go points to docs/gone.md, which does not exist"},
		"a link in the module":   {links, "terraform/README.md", "", "[it](../docs/settings.md#gone)\n\n", "terraform/README.md points to docs/settings.md#gone, which is no heading there"},
		"a link for developers":  {links, "CONTRIBUTING.md", "(#real-nodes)", "(#nodes)", "CONTRIBUTING.md points to CONTRIBUTING.md#nodes, which is no heading there"},
		"a renamed function":     {links, "handler/handler.go", ") Handle(", ") Serve(", "docs/architecture.md names the function Handle, which ../handler/handler.go lacks"},
		"a page that is lost":    {links, "docs/new.md", "", "# New", "README.md does not list docs/new.md"},

		"a setting":             {wrongNames, "internal/config/config.go", `"DRAIN_TIMEOUT"`, `"DRAIN"`, "docs/settings.md omits the setting DRAIN"},
		"a parameter":           {wrongNames, "template.yaml", "\n  HookName:", "\n  Hook:", "docs/settings.md omits the parameter Hook"},
		"an output":             {wrongNames, "template.yaml", "\n  LogGroup:", "\n  Log:", "docs/settings.md omits the output Log"},
		"a tag":                 {wrongNames, "internal/config/tags.go", "offramp/on-failure", "offramp/on", "the manual omits the tag, label, taint or annotation offramp/on"},
		"a cluster's tag":       {wrongNames, "docs/settings.md", "`KubernetesCluster`", "it", "docs/settings.md omits the tag KubernetesCluster"},
		"another's annotation":  {wrongNames, "internal/drain/pod.go", "do-not-disrupt\"", "do-not-evict\"", "the manual omits the tag, label, taint or annotation karpenter.sh/do-not-evict"},
		"a metric":              {wrongNames, "internal/metrics/metrics.go", `"Ticks"`, `"Tocks"`, "docs/troubleshooting.md omits the metric Tocks"},
		"a global flag":         {wrongNames, "cmd/offramp/globals.go", `"profile"`, `"account"`, "docs/command.md omits the flag --account"},
		"another command's":     {wrongNames, "cmd/offramp/enroll.go", `, "remove",`, `, "undo",`, "docs/command.md omits the flag enroll --undo"},
		"route-purge's flag":    {wrongNames, "ssmdoc/route-purge/flags.go", `"table"`, `"tables"`, "docs/route-purge.md omits the flag --tables"},
		"a variable":            {wrongNames, "cmd/offramp/globals.go", `"OFFRAMP_STACK"`, `"OFFRAMP_STACKS"`, "docs/command.md omits the variable OFFRAMP_STACKS"},
		"the module's variable": {wrongNames, "terraform/new.tf", "", `variable "novelty" {}`, "terraform/README.md omits the variable or output novelty"},
		"a flag that has gone":  {wrongNames, "docs/rolling.md", "offramp plan --group", "offramp plan --follow", "docs/rolling.md has --follow, which the source lacks"},
		"a misspelt annotation": {wrongNames, "docs/workloads.md", "  offramp/drain-timeout:", "  offramp/timeout:", "docs/workloads.md has offramp/timeout, which the source lacks"},
	} {
		t.Run(fault, func(t *testing.T) {
			require.Contains(t, files[c.path], c.old, c.path)
			faulty := maps.Clone(files)
			faulty[c.path] = strings.Replace(files[c.path], c.old, c.new, 1)

			assert.Contains(t, c.find(t, faulty), c.want)
		})
	}
}
