package scenario

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestNoInstanceIsReplacedWhileItsNodeCannotBeRead(t *testing.T) {
	for name, breakIt := range map[string]func(*stage){
		"the API server is down": func(s *stage) { s.kubeOutage(0, 20*minute) },
		"it hangs":               func(s *stage) { s.Hang(sandbox.Kubernetes, 0, 20*minute) },
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("MAINTENANCE=replace")
				node := s.AddNode()
				node.AddPods(sandbox.Pod{Name: "web", Stop: second})
				breakIt(s)

				s.deliver(maintenance(48*time.Hour, node).Announced())
				s.tickFor(15 * minute)

				s.never(journal.Replaced, "")
				s.await(node)
				assert.Len(t, s.Journal.Find(journal.Evicted, "web"), 1)
			})
		})
	}
}

func TestANodeThatCannotBeReadKeepsNoOtherFromBeingReplaced(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.set("MAINTENANCE=replace", "MAX_REPLACEMENTS=1")
		unreadable, next := s.AddNode(), s.AddNode()
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "nodes" && c.Name == unreadable.Name {
				return errors.New("connection reset")
			}
			return nil
		})

		s.deliver(maintenance(48*time.Hour, unreadable, next).Announced())

		s.never(journal.Replaced, unreadable.Instance)
		s.await(next)
	})
}

func TestControlPlaneInstancesAreCordonedAndNotReplaced(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=replace")
		var members []*sandbox.Node
		for _, zone := range []string{"a", "b", "c"} {
			group := sandbox.DefaultGroup()
			group.Name, group.Tags["k8s.io/role/control-plane"] = "control-plane-"+zone, "1"
			s.Cloud.PutGroup(group)
			members = append(members, s.AddNode(sandbox.NodeSpec{Group: group.Name}))
		}

		s.deliver(maintenance(48*time.Hour, members...).Announced())

		assert.Empty(t, s.Journal.Find(journal.Replaced, ""), "two at once would cost etcd its quorum")
		assert.Len(t, s.Journal.Find(journal.Cordoned, ""), len(members))
	})
}

func TestAReplacedInstanceThatIsBackBeforeTheNextTickKeepsNoOtherWaiting(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("MAINTENANCE=replace", "MAX_REPLACEMENTS=1")
		first, next := s.AddNode(), s.AddNode()
		s.when(s.happened(journal.Replaced, first.Instance), func() {
			s.Cloud.PutInService(first.Instance)
			s.AddNode()
		})

		s.deliver(maintenance(48*time.Hour, first, next).Announced())
		s.tickFor(20 * minute)

		assert.Len(t, s.Journal.Find(journal.Replaced, first.Instance), 1)
		assert.Len(t, s.Journal.Find(journal.Replaced, next.Instance), 1)
	})
}

func TestDamagedNoticesKeepNoLaterOneFromBeingServed(t *testing.T) {
	const own, earlier = "active/" + sampleInstance + ".notices", "notices/all.json"
	for name, c := range map[string]struct{ key, body string }{
		"cut short":                               {own, `{"version":1,"notices":{"no`},
		"a later release's":                       {own, `{"version":2,"notices":[]}`},
		"an earlier release's, cut short":         {earlier, `{"version":1,"entries":{"i-`},
		"an earlier release's, of the wrong type": {earlier, `{"version":1,"entries":[]}`},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.set("REBALANCE=cordon")
				node := s.AddNode(sandbox.NodeSpec{Instance: sampleInstance})
				s.Cloud.PutObject(c.key, []byte(c.body))

				s.deliver(node.Rebalance())

				assert.True(t, node.Get().Spec.Unschedulable)
				assert.NotEqual(t, c.body, string(s.Cloud.Objects(c.key)[c.key]))
				assert.Contains(t, slices.Collect(maps.Values(s.Cloud.Objects("active/"))), []byte(c.body), "it is kept under another name")
				assert.NotZero(t, s.warnings(c.key))
			})
		})
	}
}
