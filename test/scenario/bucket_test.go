package scenario

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// warnings counts the log's warnings that contain text.
func (s *stage) warnings(text string) (n int) {
	for line := range strings.Lines(s.log.String()) {
		if strings.Contains(line, `"level":"WARN"`) && strings.Contains(line, text) {
			n++
		}
	}
	return n
}

// ordinary returns a node whose departure takes a minute, with a pod and a load balancer.
func (s *stage) ordinary() *sandbox.Node {
	node := s.departing()
	node.AddPods(sandbox.Pod{Name: "web", Stop: 40 * second})
	s.behind(cloud.InstanceGroup, "web", minute)
	return node
}

// putRecord stores the record of a departure that has not begun. Its token and its time of admission are fields in JSON, or empty.
func (s *stage) putRecord(n *sandbox.Node, token, admitted string) (key string, body []byte) {
	fresh, err := json.Marshal(report.New(n.Instance, sandbox.Group))
	require.NoError(s.t, err)
	key = "active/" + n.Instance + ".json"
	body = fmt.Appendf(nil, `{"version":1,"action":{"instance":%q,"group":%q,"hook":%q%s},%s"report":%s}`,
		n.Instance, sandbox.Group, sandbox.Hook, token, admitted, fresh)
	s.Cloud.PutObject(key, body)
	return key, body
}

// movedAside is the object that an unreadable record of the node becomes.
func movedAside(n *sandbox.Node, body []byte) map[string][]byte {
	return map[string][]byte{fmt.Sprintf("active/%s.unreadable-%08x", n.Instance, crc32.ChecksumIEEE(body)): body}
}

func TestARecordThatCannotBeTrueIsTreatedAsALostEvent(t *testing.T) {
	// Virtual time starts in the year 2000.
	for name, damage := range map[string]struct{ token, admitted string }{
		"no time of admission":    {"", ""},
		"admitted at time zero":   {"", `"admitted":"0001-01-01T00:00:00Z",`},
		"admitted in the future":  {"", `"admitted":"9999-12-31T23:59:59Z",`},
		"a token that is no UUID": {`,"token":"short"`, `"admitted":"2000-01-01T00:00:00Z",`},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.ordinary()
				key, body := s.putRecord(node, damage.token, damage.admitted)

				s.send(node.ScaleIn())
				s.tickFor(4 * minute)

				s.leftCleanly(node, 65*second)
				assert.NotZero(t, s.warnings(key))
				assert.Equal(t, movedAside(node, body), s.Cloud.Objects("active/"))
			})
		})
	}
}

func TestARecordOlderThanTheHooksGlobalTimeoutIsAnEarlierActions(t *testing.T) {
	for _, admitted := range []string{"1999-12-31T18:00:00Z", "1970-01-01T00:00:00Z"} {
		t.Run(admitted, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.ordinary()
				s.putRecord(node, "", `"admitted":"`+admitted+`",`)

				s.send(node.ScaleIn())
				s.tickFor(4 * minute)

				s.leftCleanly(node, 125*second) // it may take a tick to find the instance
				assert.NotZero(t, s.warnings(node.Instance))
				assert.Empty(t, s.Cloud.Objects("active/"))
				assert.Len(t, s.Cloud.Objects("history/"), 2)
			})
		})
	}
}

func TestALeaseThatEndsTooFarAheadIsFree(t *testing.T) {
	for _, ahead := range []time.Duration{minute, 4 * minute, 100 * 365 * 24 * time.Hour} {
		t.Run(ahead.String(), func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				node := s.ordinary()
				s.Cloud.PutObject(leaseKey, fmt.Appendf(nil, `{"version":1,"holder":"nobody","expires":%q}`, time.Now().Add(ahead).Format(time.RFC3339)))

				s.send(node.ScaleIn())
				s.tickFor(4 * minute)

				s.leftCleanly(node, 65*second)
				assert.NotZero(t, s.warnings("lease"))
			})
		})
	}
}

func TestLitterInTheBucketDelaysNoDeparture(t *testing.T) {
	for name, body := range map[string]string{"empty": "", "null": "null", "a list": "[]", "cut short": `{"version":1,`} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				node := s.ordinary()
				for _, key := range []string{leaseKey, "active/", "active/.json", "active/" + node.Instance + ".json", "holds/"} {
					s.Cloud.PutObject(key, []byte(body))
				}

				s.depart(node)

				s.leftCleanly(node, 65*second)
			})
		})
	}
}

// withSecondCluster returns the settings of the cluster staging's function, which has our bucket, and one of its instances.
func (s *stage) withSecondCluster() (settings []string, instance *sandbox.Node) {
	_, _, kubeconfig := s.AddCluster()
	s.Cloud.PutSecret("staging", kubeconfig)
	group := sandbox.DefaultGroup()
	group.Name, group.Tags = "staging-workers", map[string]string{"kubernetes.io/cluster/staging": "owned"}
	s.Cloud.PutGroup(group)
	return []string{"CLUSTER_NAME=staging", "KUBECONFIG_SECRET=staging", "ROUTE_PURGE_DOCUMENT="},
		s.AddNode(sandbox.NodeSpec{Group: group.Name, NeverJoined: true})
}

func TestASecondClusterIsRefusedTheBucketByName(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		ours := s.ordinary()
		settings, theirs := s.withSecondCluster()
		s.send(ours.ScaleIn())
		time.Sleep(5 * second)

		_, err := s.function(settings...).Handle(t.Context(), theirs.ScaleIn())

		require.ErrorContains(t, err, "staging")
		require.ErrorContains(t, err, sandbox.Cluster)

		_, err = s.function(settings...).Handle(t.Context(), sandbox.Tick)

		require.NoError(t, err)
		s.await(ours)
		s.leftCleanly(ours, 65*second)
		s.onlyKeptAlive(theirs) // as when S3 is down
		for key, body := range s.Cloud.Objects("") {
			assert.NotContains(t, key+string(body), theirs.Instance)
		}
	})
}

func TestCheckNamesTheClusterThatOwnsTheBucket(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		settings, _ := s.withSecondCluster()
		s.depart(s.AddNode())
		assert.Empty(t, troubles(s.checked(nil)), "the owner's own check")

		response, err := s.function(settings...).Handler.Handle(t.Context(), event.Request{Command: event.Check}.Payload())

		require.NoError(t, err)
		// The second cluster's instance has no Node.
		found := slices.DeleteFunc(troubles(response.Findings), func(f check.Finding) bool { return f.Check == "nodes" })
		require.Len(t, found, 1)
		assert.Equal(t, "bucket", found[0].Check)
		assert.Equal(t, check.Failed, found[0].Status)
		assert.Contains(t, found[0].Detail, sandbox.Cluster)
		assert.NotEmpty(t, found[0].Fix)
	})
}
