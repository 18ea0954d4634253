package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

func TestCheckJudgesTheHooksByTheGroupsTags(t *testing.T) {
	tag := func(key, value string) func(*cloud.Group) { return func(g *cloud.Group) { g.Tags[key] = value } }
	abandon := func(defaultResult string) func(*cloud.Group) {
		return func(g *cloud.Group) {
			g.Tags["offramp/on-failure"], g.Retains, g.Hooks[0].DefaultResult = "abandon", true, defaultResult
		}
	}
	for name, c := range map[string]struct {
		edit                 func(*cloud.Group)
		setting, detail, fix string
	}{
		"both hooks":            {},
		"abandon, as tagged":    {edit: abandon("ABANDON")},
		"a timeout in words":    {edit: tag("offramp/drain-timeout", "2 hours")},
		"abandon, but continue": {edit: abandon("CONTINUE"), detail: "is CONTINUE, but its tag offramp/on-failure is abandon", fix: "offramp enroll demo-workers"},
		"a wrong timeout":       {edit: tag("offramp/drain-timeout", "soon"), detail: `offramp/drain-timeout is ignored: "soon"`, fix: "Correct the tag"},
		"a wrong result":        {edit: tag("offramp/on-failure", "retain"), detail: `offramp/on-failure is ignored: "retain"`, fix: "Correct the tag"},
		"a wrong limit":         {edit: tag("offramp/max-drains", "10%"), detail: `offramp/max-drains is ignored: "10%"`, fix: "Correct the tag"},
		"a long tag": {
			edit: tag("offramp/drain-timeout", "12h"), detail: "its tag offramp/drain-timeout is 12h0m0s, but the hook allows only 5h0m0s", fix: "demo-workers --heartbeat-timeout 480s",
		},
		"a long setting":            {setting: "DRAIN_TIMEOUT=6h", detail: "DRAIN_TIMEOUT is 6h0m0s, but the hook allows only 5h0m0s", fix: "--heartbeat-timeout 300s"},
		"a short launch hook":       {edit: func(g *cloud.Group) { g.Hooks[1].Heartbeat = minute }, detail: "the launch hook's timeout is 60 s", fix: "enroll --launch"},
		"a launch hook that aborts": {edit: func(g *cloud.Group) { g.Hooks[1].DefaultResult = "ABANDON" }, detail: "can't scale out", fix: "enroll --launch"},
		"a long launch":             {setting: "LAUNCH_TIMEOUT=6h", detail: "the launch hook allows only 4h55m0s", fix: "--launch demo-workers --heartbeat-timeout 300s"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(c.edit)
				if c.setting != "" {
					s.set(c.setting)
				}
				findings := s.checked(nil)
				if c.detail != "" {
					s.foundOnly(findings, check.Warning, c.detail, c.fix)
					return
				}
				assert.Empty(t, troubles(findings))
				assert.Contains(t, findings, check.Finding{Check: "hooks", Status: check.OK, Detail: sandbox.Group + " has the launch hook"})
			})
		})
	}
}
