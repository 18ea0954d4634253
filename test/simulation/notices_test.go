package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	noticedGroup = "noticed"
	// noticePass is the longest that one pass over the notices takes, from its reading to its last act.
	noticePass = 40 * time.Second
)

// noticesPlan has AWS give notice for some instances of a group of their own. The last of them is exempt.
type noticesPlan struct {
	// Setting is REBALANCE or MAINTENANCE, or empty for no notices.
	Setting, Value         string
	Nodes, MaxReplacements int
	// During is from the notice until its reason has passed. A scheduled change that is CalledOff would have lasted longer.
	During     span
	CalledOff  bool
	Deliveries []time.Duration
	// Launch is how long Auto Scaling takes to make up for a replaced instance.
	Launch time.Duration
}

func (p *plan) drawNotices(r *random) {
	// Under a policy that refuses changes to Nodes, there would be no cordon to judge.
	if !r.percent(12) || p.Cluster.Policy != "" {
		return
	}
	from := r.seconds(0, 90)
	p.Notices = noticesPlan{
		Setting: oneOf(r, "REBALANCE", "MAINTENANCE"), Value: oneOf(r, "cordon", "replace", "replace"), Nodes: 2 + r.below(3), MaxReplacements: 1 + r.below(2),
		During: span{from, from + r.seconds(120, 600)}, CalledOff: r.percent(50), Deliveries: drawDeliveries(r), Launch: r.seconds(1, 90),
	}
}

func (n noticesPlan) environ() []string {
	if n.Setting == "" {
		return nil
	}
	return []string{n.Setting + "=" + n.Value, fmt.Sprint("MAX_REPLACEMENTS=", n.MaxReplacements)}
}

func (s *simulation) stageNotices() {
	for i := range s.plan.Notices.Nodes {
		node := s.AddNode(s.aside(noticedGroup))
		node.AddPods(sandbox.Pod{Name: fmt.Sprint("noticed-", i), Stop: 20 * time.Second})
		if s.noticed = append(s.noticed, node); i == s.plan.Notices.Nodes-1 {
			s.Cloud.TagInstance(node.Instance, map[string]string{"offramp/ignore": "true"})
		}
	}
}

func (s *simulation) scheduleNotices() {
	n := s.plan.Notices
	if n.Setting == "" {
		return
	}
	nodes, passes := append(slices.Clone(s.noticed), s.foreign), s.began.Add(n.During.To)
	change := sandbox.Maintenance{Ends: passes, Nodes: nodes}
	if n.Setting == "MAINTENANCE" && n.CalledOff {
		change.Ends = passes.Add(time.Hour)
		s.at(n.During.To, func() { s.lambda.deliver(0, change.Closed()) })
	}
	s.at(n.During.From, func() {
		events := [][]byte{change.Announced()}
		if n.Setting == "REBALANCE" {
			events = nil
			for _, node := range nodes {
				events = append(events, node.RebalanceSent(passes.Add(-time.Hour))) // its reason lasts an hour
			}
		}
		for _, delay := range n.Deliveries {
			for _, event := range events {
				s.lambda.deliver(delay, event)
			}
		}
	})
	var launched int
	var autoScaling func()
	autoScaling = func() {
		for ; launched < len(s.replaced()); launched++ {
			s.at(s.now()+n.Launch, func() { s.AddNode(s.aside(noticedGroup)) })
		}
		s.at(s.now()+5*time.Second, autoScaling)
	}
	autoScaling()
}

// replaced returns the nodes that Auto Scaling has been asked to replace.
func (s *simulation) replaced() []*sandbox.Node {
	return slices.DeleteFunc(slices.Clone(s.noticed), func(n *sandbox.Node) bool { return s.firstTime(journal.Replaced, n.Instance) == never })
}

// cordonedForNotice returns the nodes that are in service, and cordoned.
func (s *simulation) cordonedForNotice() []*sandbox.Node {
	return slices.DeleteFunc(slices.Clone(s.noticed), func(n *sandbox.Node) bool {
		return s.firstTime(journal.Replaced, n.Instance) != never || !n.Get().Spec.Unschedulable
	})
}

func (s *simulation) noticesOver() bool {
	return s.now() > s.plan.Notices.During.To && len(s.cordonedForNotice()) == 0
}

// judgeNotices is promise 4: a notice leads to what its setting asks for, once, and to nothing else.
func (s *simulation) judgeNotices() {
	n := s.plan.Notices
	for i, node := range s.noticed {
		id, exempt := node.Instance, i == n.Nodes-1
		asked := s.times(journal.Replaced, id, "")
		switch {
		case len(asked) > 1, len(asked) == 1 && (exempt || n.Value != "replace"):
			s.t.Errorf("promise 4: Auto Scaling was asked to replace %s at %v", id, asked)
		case len(asked) == 1:
			s.judgeReplacement(node, asked[0])
		case s.firstTime(journal.PodStopping, s.podsOn(node)[0]) != never, exempt && s.firstTime(nodeChanged, node.Name) != never:
			s.t.Errorf("promise 4: %s was not to be replaced, and was not left alone", id)
		}
	}
	for _, node := range s.cordonedForNotice() {
		s.t.Errorf("promise 4: %s is still cordoned, though its notice passed at %s", node.Instance, n.During.To)
	}
	undisturbed := s.plan.Faults.ErrorRate == 0 && s.plan.Faults.AutoScalingRate == 0 && len(s.plan.Outages)+len(s.plan.Holds)+len(s.workerGaps()) == 0
	if undisturbed && slices.Contains(n.Deliveries, 0) {
		first := s.noticed[0].Instance
		if acted := min(s.firstTime(journal.Replaced, first), s.firstTime(journal.Cordoned, first)); acted > n.During.From+noticePass {
			s.t.Errorf("promise 3: the notice for %s came at %s, and was acted on at %s", first, n.During.From, acted)
		}
	}
}

func (s *simulation) judgeReplacement(node *sandbox.Node, at time.Duration) {
	n, id, read := s.plan.Notices, node.Instance, at-noticePass
	if s.times(journal.Replaced, id, "ShouldDecrementDesiredCapacity=false") == nil {
		s.t.Errorf("promise 4: to replace %s lowered its group's capacity", id)
	}
	// The event that calls a change off can be lost to the faults, or come late.
	if calledOff := n.Setting == "MAINTENANCE" && n.CalledOff; read > n.During.To && !calledOff {
		s.t.Errorf("promise 4: %s was replaced at %s, though its notice passed at %s", id, at, n.During.To)
	}
	for _, hold := range s.plan.Holds {
		if hold.Node == allNodes && hold.During.has(read) && hold.During.has(at) {
			s.t.Errorf("promise 4: %s was replaced at %s, under a hold from %s", id, at, hold.During)
		}
	}
	leaving := slices.DeleteFunc(s.replaced(), func(other *sandbox.Node) bool {
		return !span{s.firstTime(journal.Replaced, other.Instance), s.actionEnd(other)}.has(at)
	})
	if len(leaving) > n.MaxReplacements {
		s.t.Errorf("promise 4: %d instances were being replaced at %s, where %d may be", len(leaving), at, n.MaxReplacements)
	}
}
