package simulation

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func (s *simulation) judge() {
	for _, node := range s.departing {
		completions := s.Journal.Find(journal.Completed, node.Instance)
		assert.Empty(s.t, s.Journal.Find(journal.Expired, node.Instance), "promise 1: the hook timed out")
		if !assert.Len(s.t, completions, 1, "promise 1: every hook is completed") {
			continue
		}
		// A purge ends the node's use as much as its termination does.
		end := append(s.Journal.Find(journal.CommandRan, node.Instance), completions[0])[0].At
		inTime := func(kind journal.Kind, subject, detail string) bool {
			return slices.ContainsFunc(s.Journal.Find(kind, subject), func(f journal.Fact) bool { return f.Detail == detail && !f.At.After(end) })
		}
		for _, pod := range s.Journal.Find(journal.PodReady, "") {
			if agent := strings.HasPrefix(pod.Subject, "agent-"); pod.Detail == node.Instance && agent {
				assert.Empty(s.t, s.Journal.Find(journal.PodStopping, pod.Subject), "a DaemonSet's pod was evicted")
			} else if pod.Detail == node.Instance {
				assert.True(s.t, inTime(journal.PodGone, pod.Subject, ""), "promise 2: the pod %s still ran", pod.Subject)
			}
		}
		for _, volume := range s.volumes[node] {
			assert.True(s.t, inTime(journal.Detached, volume, ""), "promise 2: the volume %s was still attached", volume)
		}
		for _, b := range s.balancers {
			assert.True(s.t, inTime(journal.Drained, node.Instance, b.Name), "promise 2: the balancer %s had not drained", b.Name)
		}
	}
	assert.Empty(s.t, s.KubeCalls(func(c apiserver.Call) bool { return c.Verb == "delete" }), "promise 2: a budget was bypassed")

	if s.spot != nil {
		assert.Len(s.t, s.Journal.Find(journal.Completed, s.spot.Instance), 1, "promise 1: the hook of a Spot instance is completed")
	}
	sets, err := s.Apps.ReplicaSets(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	assert.LessOrEqual(s.t, len(sets.Items), 2+len(s.departing), "a Deployment is restarted at most once for each node that it leaves")

	for _, node := range s.bystanders {
		for _, kind := range []journal.Kind{journal.Heartbeat, journal.Completed, journal.Cordoned, journal.Labelled, journal.Deregistered, journal.CommandRan} {
			assert.Empty(s.t, s.Journal.Find(kind, node.Instance), "promise 4: only what is ours")
		}
	}
	assert.Empty(s.t, s.Journal.Find(journal.PodStopping, "bystander"), "promise 4: only what is ours")
}
