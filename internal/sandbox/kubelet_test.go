package sandbox_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestTheKubeletMakesAWithdrawnPodReadyAtItsNextPass(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		node := w.AddNode()
		node.AddPods(sandbox.Pod{Name: "web"})
		pass := time.Now().Add(node.UntilKubeletPass())

		w.withdraw("web")
		w.Until("the pod to be ready again", func() bool { return len(w.Journal.ReadyCounts("web")) == 3 })

		assert.Zero(t, w.Journal.FewestReady("web", 1))
		assert.WithinDuration(t, pass, w.Journal.Find(journal.PodRestored, "web")[0].At, time.Second)
		assert.Len(t, w.Journal.Find(journal.PodWithdrawn, "web"), 1)
		assert.True(t, sandbox.IsReady(w.pod("web")))
		assert.Empty(t, readyCondition(w.pod("web")).Reason)
	})
}

func TestAPodsStatusShowsItsHealth(t *testing.T) {
	anywhere(t, func(t *testing.T, w world) {
		w.AddNode().AddPods(
			sandbox.Pod{Name: "well"}, sandbox.Pod{Name: "crashes"}, sandbox.Pod{Name: "unready"},
			sandbox.Pod{Name: "no-image", Health: sandbox.ImagePullBackOff}, sandbox.Pod{Name: "job", RunsFor: time.Second},
		)
		w.SetHealth("crashes", sandbox.CrashLoopBackOff)
		w.SetHealth("unready", sandbox.Unready)
		w.Until("the job", func() bool { return w.pod("job").Status.Phase == corev1.PodSucceeded })
		if !w.Live {
			time.Sleep(2 * sandbox.KubeletPass)
		}

		state := func(name string) corev1.ContainerState { return w.pod(name).Status.ContainerStatuses[0].State }
		assert.NotNil(t, state("well").Running)
		assert.NotNil(t, state("unready").Running)
		assert.Equal(t, "CrashLoopBackOff", state("crashes").Waiting.Reason)
		assert.Nil(t, state("crashes").Running)
		assert.Equal(t, "ImagePullBackOff", state("no-image").Waiting.Reason)
		assert.Equal(t, corev1.PodPending, w.pod("no-image").Status.Phase)
		assert.Len(t, w.Journal.Find(journal.PodFinished, "job"), 1)
		for _, name := range []string{"crashes", "unready", "no-image", "job"} {
			assert.Equal(t, corev1.ConditionFalse, readyCondition(w.pod(name)).Status, name)
			assert.Zero(t, w.Ready(name), name)
		}
	})
}

func TestTransitionsAreTimedByTheServersClock(t *testing.T) {
	virtual(t, func(t *testing.T, w world) {
		w.API.SetClockSkew(time.Hour)
		node := w.AddNode()
		node.AddPods(sandbox.Pod{Name: "web", Start: 5 * time.Second})
		assert.WithinDuration(t, time.Now().Add(time.Hour), readyCondition(w.pod("web")).LastTransitionTime.Time, time.Second)

		time.Sleep(time.Minute)
		node.Disconnect()
		assert.WithinDuration(t, time.Now().Add(time.Hour), node.Get().Status.Conditions[0].LastTransitionTime.Time, time.Second)
	})
}

func TestTheJournalCountsReadyPodsThatShareAName(t *testing.T) {
	virtual(t, func(t *testing.T, w world) {
		w.AddNode()
		w.AddStatefulSet(2, sandbox.Pod{Name: "db", Start: time.Second, Stop: time.Second})

		for range 2 {
			require.NoError(t, w.evict("db-0", metav1.DeleteOptions{}))
			time.Sleep(time.Minute)
		}
		synctest.Wait()

		var counts []int
		for _, c := range w.Journal.ReadyCounts("db") {
			counts = append(counts, c.Ready)
		}
		assert.Equal(t, []int{1, 2, 1, 2, 1, 2}, counts)
		assert.Equal(t, 1, w.Journal.FewestReady("db", 2))
	})
}
