package launch

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

func TestDecide(t *testing.T) {
	const (
		second, minute = time.Second, time.Minute
		ready          = Cause("")
	)
	admitted := time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC)
	for name, tc := range map[string]struct {
		// timeout defaults to 10 minutes, and onTimeout to ABANDON.
		timeout   time.Duration
		onTimeout report.Result
		cause     Cause
		// These count from the admission. With no clusterFailed, the API server has never failed.
		since, clusterFailed, now time.Duration
		// want is empty if the launch is held. timedOutBy is the outcome's cause.
		want       report.Result
		timedOutBy Cause
	}{
		"a Node that has just turned ready is held":     {cause: ready, since: minute, now: minute + 9*second},
		"one that has stayed ready is let in":           {cause: ready, since: minute, now: minute + 10*second, want: report.Continue},
		"a short timeout shortens that wait":            {timeout: 30 * second, cause: ready, now: 3 * second, want: report.Continue},
		"the deadline does not cut it short":            {cause: ready, since: 10*minute - second, now: 10 * minute},
		"but the end of the overtime does":              {cause: ready, since: 13*minute - second, now: 13 * minute, want: report.Continue},
		"a ready Node needs no time after an outage":    {cause: ready, clusterFailed: 5 * second, now: 10 * second, want: report.Continue},
		"an ignored instance is let in at once":         {cause: ignored, want: report.Continue},
		"a stopped one is abandoned, whatever is set":   {onTimeout: report.Continue, cause: stopped, want: report.Abandon},
		"nothing ends before the first answer":          {cause: unread, now: time.Hour},
		"a missing Node is waited for":                  {cause: NoNode, now: 10*minute - second},
		"until the deadline":                            {cause: NoNode, now: 10 * minute, want: report.Abandon, timedOutBy: NoNode},
		"a Node that is not Ready times out":            {cause: NodeNotReady, now: 10 * minute, want: report.Abandon, timedOutBy: NodeNotReady},
		"so does one with a start-up taint":             {cause: StartupTaint, now: 10 * minute, want: report.Abandon, timedOutBy: StartupTaint},
		"the record says what a timeout leads to":       {onTimeout: report.Continue, cause: DaemonSetNotReady, now: 10 * minute, want: report.Continue, timedOutBy: DaemonSetNotReady},
		"an unknown state is waited for":                {cause: Unknown, now: 10*minute - second},
		"and is never abandoned":                        {cause: Unknown, now: 10 * minute, want: report.Continue, timedOutBy: Unknown},
		"one that is new gets two minutes":              {cause: Unknown, since: 9 * minute, now: 11*minute - second},
		"and no more":                                   {cause: Unknown, since: 9 * minute, now: 11 * minute, want: report.Continue, timedOutBy: Unknown},
		"nor more than the overtime":                    {cause: Unknown, since: 12 * minute, now: 13 * minute, want: report.Continue, timedOutBy: Unknown},
		"a kubelet gets two minutes after an outage":    {cause: NoNode, clusterFailed: 9 * minute, now: 11*minute - second},
		"and then times out":                            {cause: NoNode, clusterFailed: 9 * minute, now: 11 * minute, want: report.Abandon, timedOutBy: NoNode},
		"if the overtime ends first, it is let in":      {cause: NoNode, clusterFailed: 12 * minute, now: 13 * minute, want: report.Continue, timedOutBy: Unknown},
		"an outage that is long over changes no answer": {cause: NoNode, clusterFailed: minute, now: 10 * minute, want: report.Abandon, timedOutBy: NoNode},
	} {
		t.Run(name, func(t *testing.T) {
			r := record.Record{
				Action:   hook.Action{Instance: "i-1", Group: "workers"},
				Admitted: admitted,
				Launch:   &record.Launch{Deadline: admitted.Add(cmp.Or(tc.timeout, 10*minute)), OnTimeout: cmp.Or(tc.onTimeout, report.Abandon)},
			}
			seen := observed{readiness: readiness{node: "node-1", cause: tc.cause, reason: "what was seen"}, since: admitted.Add(tc.since)}
			if tc.clusterFailed > 0 {
				seen.clusterFailed = admitted.Add(tc.clusterFailed)
			}

			got, ends := decide(r, seen, admitted.Add(tc.now))

			assert.Equal(t, tc.want != "", ends)
			if !ends {
				return
			}
			assert.Equal(t, Outcome{Instance: "i-1", Group: "workers", Node: "node-1", Result: tc.want, Cause: tc.timedOutBy, Reason: got.Reason}, got)
			if tc.cause != ready {
				assert.Contains(t, got.Reason, "what was seen")
			}
		})
	}
}
