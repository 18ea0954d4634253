package departure

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/balancer"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/drain"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return began.Add(time.Duration(seconds) * time.Second) }

// running is a labelled node whose drain has just let it leave its load balancers. The pod ingress takes
// traffic through this node alone, from the load balancer of that name, which has other healthy targets.
func running() *snapshot {
	s := &snapshot{now: began, Record: record.Record{
		Admitted: began, Report: report.New("i-1", "group"),
		Policy: record.Policy{Order: config.Auto, OnFailure: config.Continue, DrainTimeout: 15 * time.Minute},
	}}
	s.set(report.Done, report.Cordon, report.PreDrain)
	s.set(report.Running, report.Drain, report.Balancers)
	s.holdKnown, s.label.done = true, true
	s.Drain.Pods = map[types.UID]record.Pod{"ingress": {BalancersLeft: true}}
	s.pods = []drain.Pod{{UID: "batch"}, {UID: "ingress", Local: []string{"shop/ingress"}}}
	s.balancers = balancer.View{Ready: true, Scanned: true, Services: map[string]bool{"shop/ingress": true}, Registrations: []balancer.Registration{
		{ID: "ingress", Name: "ingress", Service: "shop/ingress", Managed: true, Delay: time.Minute, Serving: true, OtherHealthy: true},
	}}
	return s
}

func (s *snapshot) set(status report.Status, names ...report.Name) {
	for _, name := range names {
		s.Report.Step(name).Status, s.Report.Step(name).Started = status, began
	}
}

func (s *snapshot) ingress() *balancer.Registration { return &s.balancers.Registrations[0] }

func TestDecide(t *testing.T) {
	type want struct {
		// waits is what the pod ingress waits for.
		waits          string
		leave, keep    []string
		label, settled bool
		// keepsNode means that the node stays for the pod's sake.
		keepsNode bool
		wake      int
	}
	const (
		toBeKnown   = "waits until its load balancers are known"
		toDrain     = "waits for ingress to let go of the instance"
		aSuccessor  = "is the last to serve ingress, and waits for a healthy target that stays"
		successorBy = 360
	)
	ingress := []string{"ingress"}
	type edits []func(*snapshot)
	when := func(seconds int) func(*snapshot) { return func(s *snapshot) { s.now = at(seconds) } }
	lastTarget := func(s *snapshot) { s.ingress().OtherHealthy, s.ingress().Last = false, true }
	starting := func(s *snapshot) { s.ingress().OtherStarting = true }
	others := func(s *snapshot) { s.ingress().OtherDeparting = true }
	counted := func(s *snapshot) { s.Drain.Pods = nil }
	drainingOff := func(s *snapshot) { s.ingress().NeedsDraining = true }
	returned := func(s *snapshot) { s.ingress().Returned = true }
	drained := func(s *snapshot) { s.ingress().Serving, s.ingress().Ended, s.balancers.Settled = false, true, true }
	givenUp := func(s *snapshot) { s.ingress().Ended, s.balancers.Settled, s.balancers.Failed = true, true, true }
	moved := func(s *snapshot) { s.pods = nil; s.set(report.Done, report.Drain, report.Volumes) }
	abandoned := func(s *snapshot) { moved(s); s.Policy.OnFailure = config.Abandon; s.set(report.TimedOut, report.Drain) }
	unlabelled := func(s *snapshot) { s.label.done, s.LabelWanted = false, began }
	onlyTargetOfAPI := func(managed bool) func(*snapshot) {
		return func(s *snapshot) {
			s.balancers.Registrations = append(s.balancers.Registrations, balancer.Registration{ID: "api", Managed: managed, Serving: true, Last: true})
		}
	}

	for name, tc := range map[string]struct {
		edits edits
		want  want
	}{
		"a Local pod waits for its load balancer":       {nil, want{waits: toDrain, leave: ingress, label: true}},
		"and goes once that has drained":                {edits{drained}, want{leave: ingress, label: true, settled: true}},
		"or has been given up on":                       {edits{givenUp}, want{leave: ingress, label: true}},
		"which ends the step only once the pods moved":  {edits{givenUp, moved}, want{leave: ingress, label: true, settled: true}},
		"nothing is left before the cluster's are read": {edits{func(s *snapshot) { s.balancers.Ready = false }}, want{waits: toBeKnown}},
		"a pod that no tag places waits for the scan": {
			edits{drained, func(s *snapshot) { s.balancers.Services, s.balancers.Scanned, s.balancers.Settled = nil, false, false }},
			want{waits: toBeKnown, leave: ingress, label: true},
		},
		"sequential leaves nothing while pods move": {edits{func(s *snapshot) { s.Policy.Order = config.Sequential }}, want{}},

		"the node stays while its pod counts": {edits{counted}, want{keepsNode: true}},
		"and until its pods have been listed": {edits{counted, func(s *snapshot) { s.pods = nil }}, want{}},
		"unless it gets no requests anyway":   {edits{counted, func(s *snapshot) { s.ingress().Serving = false }}, want{waits: toDrain, leave: ingress, label: true}},
		"or is a Spot instance":               {edits{counted, func(s *snapshot) { s.hardDeadline = true }}, want{waits: toDrain, leave: ingress, label: true}},
		"or would miss the deadline":          {edits{counted, when(230), func(s *snapshot) { s.deadline = at(300) }}, want{waits: toDrain, leave: ingress, label: true, wake: 300}},

		"connection draining comes before the label": {edits{drainingOff}, want{waits: toDrain}},
		"but is tried only once":                     {edits{drainingOff, func(s *snapshot) { s.drainingTried = map[string]bool{"ingress": true} }}, want{waits: toDrain, leave: ingress, label: true}},

		"the label goes first":                {edits{unlabelled}, want{waits: toDrain, label: true, wake: 5}},
		"but deregistration waits only 5 s":   {edits{unlabelled, when(5)}, want{waits: toDrain, leave: ingress, label: true}},
		"the step stays open for the label":   {edits{unlabelled, drained, when(600)}, want{leave: ingress, label: true}},
		"for 30 s, once the pods have moved":  {edits{unlabelled, drained, moved, when(29)}, want{leave: ingress, label: true, wake: 30}},
		"and then ends without it":            {edits{unlabelled, drained, moved, when(30)}, want{leave: ingress, label: true, settled: true}},
		"a dead instance only gets the label": {edits{func(s *snapshot) { s.Instance.Dead = true }}, want{label: true, settled: true}},

		"the last healthy target stays":              {edits{lastTarget}, want{}},
		"its pod waits for the other departing ones": {edits{lastTarget, others}, want{waits: aSuccessor, wake: successorBy}},
		"but leaves before them if they are stuck":   {edits{lastTarget, others, counted, when(successorBy)}, want{keepsNode: true}},
		"its pod waits for a target that starts":     {edits{lastTarget, starting}, want{waits: aSuccessor, wake: successorBy}},
		"but goes if that is not healthy in time":    {edits{lastTarget, starting, when(successorBy)}, want{}},
		"counted from when the pods could be read":   {edits{lastTarget, starting, when(400), func(s *snapshot) { s.Drain.Listed = at(100) }}, want{waits: aSuccessor, wake: 460}},
		"of two departing targets one goes first":    {edits{lastTarget, func(s *snapshot) { s.ingress().Last = false }}, want{waits: toDrain, leave: ingress, label: true}},
		"the last goes once its pods have moved":     {edits{lastTarget, moved}, want{leave: ingress, label: true}},
		"unless a successor is starting":             {edits{lastTarget, moved, starting}, want{wake: successorBy}},
		"and that takes too long":                    {edits{lastTarget, moved, starting, when(successorBy)}, want{leave: ingress, label: true}},
		"it goes in time for the deadline":           {edits{lastTarget, when(230), func(s *snapshot) { s.deadline = at(300) }}, want{waits: toDrain, leave: ingress, label: true, wake: 300}},
		"and at once on a Spot instance":             {edits{lastTarget, func(s *snapshot) { s.hardDeadline = true }}, want{waits: toDrain, leave: ingress, label: true}},
		"a retained instance stays where it's last":  {edits{lastTarget, abandoned}, want{keep: ingress}},

		"a load balancer with no controller doesn't delay the label": {edits{onlyTargetOfAPI(false)}, want{waits: toDrain, leave: ingress, label: true}},
		"one with a controller does":                                 {edits{onlyTargetOfAPI(true)}, want{waits: toDrain, leave: ingress}},
		"so no pod waits for a deregistration that was undone":       {edits{onlyTargetOfAPI(true), returned}, want{}},
		"which is repeated once the label can be set":                {edits{onlyTargetOfAPI(true), returned, moved}, want{leave: []string{"ingress", "api"}, label: true}},
		"and never if the instance is retained":                      {edits{onlyTargetOfAPI(true), returned, abandoned}, want{keep: []string{"api", "ingress"}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := running()
			for _, edit := range tc.edits {
				edit(s)
			}

			o := decide(s)

			got := want{o.drain.Waits["ingress"], o.balancers.Leave, o.balancers.Keep, o.label, o.stop == report.Balancers, o.drain.Traffic["ingress"].KeepsNode, 0}
			if !o.wake.IsZero() {
				got.wake = int(o.wake.Sub(began).Seconds())
			}
			assert.Equal(t, tc.want, got)
			assert.Empty(t, o.drain.Waits["batch"], "a pod that no load balancer reaches directly never waits")
			assert.Len(t, o.drain.Waits, len(s.pods))
		})
	}
}

func TestTheDrainLeavesTimeForWhatFollows(t *testing.T) {
	for _, tc := range []struct {
		order          config.Order
		deadline, want int
	}{{config.Auto, 3600, 3585}, {config.Auto, 120, 108}, {config.Sequential, 3600, 3240}, {config.Sequential, 300, 200}} {
		s := running()
		s.Policy.Order, s.deadline = tc.order, at(tc.deadline)

		assert.Equal(t, at(tc.want), decide(s).drain.Deadline, "%+v", tc)
	}
}

func TestWhoMayBeHeld(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*snapshot)
		want bool
	}{
		"the bucket has no hold":               {func(*snapshot) {}, false},
		"the bucket has one":                   {func(s *snapshot) { s.Held = true }, true},
		"the bucket can't be read":             {func(s *snapshot) { s.holdKnown = false }, true},
		"a hold does not outlast the deadline": {func(s *snapshot) { s.Held, s.deadline = true, began }, false},
		"nor stop a Spot interruption":         {func(s *snapshot) { s.Held, s.hardDeadline = true, true }, false},
	} {
		s := running()
		tc.edit(s)

		assert.Equal(t, tc.want, s.mayBeHeld(), name)
	}
}

func TestTheTableHasTheReportsStepsInOrder(t *testing.T) {
	for _, order := range []config.Order{config.Auto, config.Sequential} {
		var names, want []report.Name
		for _, st := range stepsFor(record.Policy{Order: order}) {
			assert.Subset(t, names, st.after, "%s waits for a step that is not above it", st.name)
			names = append(names, st.name)
		}
		for _, row := range report.New("", "").Steps {
			want = append(want, row.Name)
		}
		assert.Equal(t, want, slices.DeleteFunc(names, func(name report.Name) bool { return !slices.Contains(want, name) }))
	}
}
