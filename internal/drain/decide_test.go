package drain

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/workload"
)

var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// at returns the time so many seconds into the drain. Below zero it is never.
func at(seconds int) time.Time {
	if seconds < 0 {
		return time.Time{}
	}
	return began.Add(time.Duration(seconds) * time.Second)
}

func TestDecide(t *testing.T) {
	type edits []func(*podState)
	refused := func(p *podState) { p.attempts = attempts{evicted: true, refused: true, evictAt: at(9999)} }
	noEffectSince := func(seconds int) func(*podState) {
		return func(p *podState) { p.attempts = attempts{evicted: true, noEffectSince: at(seconds), evictAt: at(9999)} }
	}
	abandon := func(p *podState) { p.options.Force = false }
	protected := func(p *podState) { p.pod.Protected = "an annotation" }
	unreachable := func(p *podState) { p.options.Unreachable = true }
	deletionFailed := func(p *podState) { p.attempts.deletingSince, p.attempts.deleteAt = at(290), at(9999) }
	deletionRefused := func(p *podState) { deletionFailed(p); p.attempts.deletionRefused = true }
	forcedAt := func(seconds int) func(*podState) {
		return func(p *podState) {
			p.queues = []queue{{Status: workload.Status{Departing: 1, Forced: record.Forcing{At: at(seconds)}}}}
		}
	}
	deadline := func(seconds int) func(*podState) { return func(p *podState) { p.options.Deadline = at(seconds) } }
	noTimeout := func(p *podState) { p.options.Timeout, p.options.Deadline = 0, at(9000) }
	job := func(p *podState) { p.pod.runsToCompletion = true }
	expendable := func(p *podState) { p.pod.expendable = "only crashes" }
	stopping := func(grace time.Duration) func(*podState) {
		return func(p *podState) { p.pod.Terminating, p.pod.deletionGrace, p.stopping = true, grace, at(10) }
	}

	for name, tc := range map[string]struct {
		now    int
		edits  edits
		action action
		wake   int
	}{
		"a new pod is evicted":                           {0, nil, evict, 240},
		"a pod that waits goes for the deadline":         {0, edits{func(p *podState) { p.waitsFor.kind, p.options.Deadline = loadBalancers, at(600) }}, wait, 525},
		"a refused pod waits":                            {239, edits{refused}, wait, 240},
		"and is tried when its PDB changes":              {100, edits{refused, func(p *podState) { p.retryNow = true }}, evict, 240},
		"and is forced a grace period early":             {240, edits{refused}, force, 9999},
		"but never before half-time":                     {149, edits{refused, func(p *podState) { p.pod.Grace = time.Hour }}, wait, 150},
		"nor within a timeout of any progress":           {240, edits{refused, func(p *podState) { p.progress = at(200) }}, wait, 500},
		"nor under an operator's hold":                   {400, edits{refused, func(p *podState) { p.options.Held = true }}, wait, 9999},
		"nor just after a hand-over":                     {400, edits{refused, func(p *podState) { p.noForceBefore = at(405) }}, wait, 405},
		"nor right after its workload's last forced pod": {400, edits{refused, forcedAt(240)}, wait, 540},
		"unless the deadline leaves no time":             {400, edits{refused, forcedAt(240), deadline(500)}, wait, 425},
		"which does not put it ahead of its warning":     {425, edits{refused, func(p *podState) { p.leadEnds, p.options.Deadline = at(430), at(500) }}, wait, 430},
		"a job gets its whole timeout":                   {0, edits{protected, func(p *podState) { p.pod.completesBy = "an annotation" }}, wait, 300},
		"nor on an answer from before an outage":         {400, edits{refused, func(p *podState) { p.attempts.evicted = false }}, wait, 9999},
		"a refused deletion is tried for 30 s":           {319, edits{refused, deletionRefused}, wait, 320},
		"and then given up on":                           {320, edits{refused, deletionRefused}, giveUp, 9999},
		"one that fails is tried for a whole timeout":    {320, edits{refused, deletionFailed}, wait, 590},
		"and doesn't wait for the next eviction":         {320, edits{refused, deletionFailed, func(p *podState) { p.attempts.deleteAt = at(295) }}, force, 590},
		"under abandon nothing is forced":                {299, edits{refused, abandon}, wait, 300},
		"and the pod is given up on":                     {300, edits{refused, abandon}, giveUp, 9999},

		"with no timeout it is kept until the deadline": {1000, edits{refused, noTimeout}, wait, 8925},
		"or for 15 minutes in a teardown":               {800, edits{refused, noTimeout, func(p *podState) { p.options.TeardownSince = at(60) }}, wait, 900},
		"one with nothing to lose is deleted at once":   {0, edits{refused, noTimeout, expendable}, force, 8930},
		"a job with no annotation gets 15 minutes":      {899, edits{noTimeout, job}, wait, 900},
		"and is then evicted":                           {900, edits{noTimeout, job}, evict, 8925},
		"a pod that no eviction has reached is deleted": {530, edits{deadline(600)}, force, 600},

		"a failure is no refusal":                   {400, edits{noEffectSince(390)}, wait, 420},
		"nor a reason to abandon":                   {400, edits{noEffectSince(390), abandon}, wait, 420},
		"but 30 s without effect block the pod":     {420, edits{noEffectSince(390)}, force, 9999},
		"a late eviction gets 5 s to show":          {590, edits{noEffectSince(590), deadline(600), func(p *podState) { p.firstSeen = at(590) }}, wait, 595},
		"a protected pod is not evicted":            {0, edits{protected}, wait, 240},
		"a stopping pod gets its grace and 15 s":    {70, edits{stopping(time.Minute)}, wait, 85},
		"or its timeout, if that is less":           {70, edits{stopping(time.Hour)}, wait, 325},
		"an unreachable node's pod is evicted":      {0, edits{unreachable}, evict, -1},
		"once":                                      {400, edits{unreachable, refused}, giveUp, -1},
		"a protected one waits for its node":        {299, edits{unreachable, protected, noTimeout}, wait, 300},
		"for five minutes":                          {300, edits{unreachable, protected, noTimeout}, giveUp, -1},
		"which doesn't matter on a dead instance":   {0, edits{protected, func(p *podState) { p.options.Dead = true }}, evict, -1},
		"a deletion that was postponed has a pause": {240, edits{refused, func(p *podState) { p.attempts.deleteAt = at(241) }}, wait, 241},
	} {
		t.Run(name, func(t *testing.T) {
			p := podState{pod: Pod{Grace: time.Minute}, options: Options{Timeout: 5 * time.Minute, Force: true}, began: began, clock: began, unknownSince: began, now: at(tc.now)}
			for _, edit := range tc.edits {
				edit(&p)
			}

			d := decide(p)

			assert.Equal(t, tc.action, d.action)
			assert.Equal(t, at(tc.wake), d.wake)
		})
	}
}

func TestAPodsClockCountsOnlyTheTimeInWhichItCouldHaveGone(t *testing.T) {
	type look struct {
		now       int
		paused    bool
		restarted int
	}
	for name, tc := range map[string]struct {
		looks []look
		used  int
	}{
		"never paused":               {[]look{{100, false, -1}}, 100},
		"paused":                     {[]look{{10, true, -1}, {100, true, -1}}, 10},
		"paused twice":               {[]look{{0, true, -1}, {30, false, -1}, {40, true, -1}, {90, false, -1}, {100, false, -1}}, 20},
		"restarted":                  {[]look{{100, false, 60}}, 40},
		"restarted, and then paused": {[]look{{70, true, 60}, {90, false, 60}, {100, false, 60}}, 20},
		"restarted while paused":     {[]look{{50, true, -1}, {90, false, 60}, {100, false, 60}}, 10},
	} {
		pod := record.Pod{Clock: began}
		var start time.Time
		for _, l := range tc.looks {
			start = runClock(&pod, l.paused, at(l.restarted), at(l.now))
		}
		assert.Equal(t, at(100-tc.used), start, name)
	}
}

func TestAQueueIsPlannedAgainstTheDeadline(t *testing.T) {
	const earliest, latest = 5000, 10_000
	for name, tc := range map[string]struct {
		departing, progress, forced int
		recovered, reclosed         bool
		want                        int
	}{
		"the only pod goes at the last moment":        {departing: 1, progress: -1, forced: -1, want: latest},
		"each of three gets 15 minutes":               {departing: 3, progress: 10, forced: -1, want: latest - 1800},
		"many start no earlier than half-way":         {departing: 80, progress: -1, forced: -1, want: earliest},
		"and share what is left":                      {departing: 50, progress: -1, forced: 5000, want: 5100},
		"or follow once the workload has recovered":   {departing: 50, progress: -1, forced: 5000, recovered: true, want: 5005},
		"unless its operator has shut its PDB":        {departing: 50, progress: -1, forced: 5000, recovered: true, reclosed: true, want: 5100},
		"a roll that is fast enough is never hurried": {departing: 10, progress: 7000, forced: -1, want: 7300},
	} {
		q := queue{reclosed: tc.reclosed, Status: workload.Status{Departing: tc.departing, Recovered: tc.recovered}}
		q.Progress, q.Forced.At = at(tc.progress), at(tc.forced)
		assert.Equal(t, at(tc.want), planQueues([]queue{q}, at(earliest), at(latest)), name)
	}
}
