package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

const (
	ownTimeout  = "offramp/drain-timeout"
	completion  = "offramp/wait-for-completion"
	safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

type annotations = map[string]string

// job is a pod that runs to completion.
func job(name string, a annotations) sandbox.Pod {
	return sandbox.Pod{Name: name, Annotations: a, Edit: func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }}
}

func (s *stage) annotateNamespace(a annotations) {
	namespace, err := s.Core.Namespaces().Get(s.t.Context(), s.Namespace, metav1.GetOptions{})
	require.NoError(s.t, err)
	namespace.Annotations = a
	_, err = s.Core.Namespaces().Update(s.t.Context(), namespace, metav1.UpdateOptions{})
	require.NoError(s.t, err)
}

func TestWhichPodsAreLeftToFinish(t *testing.T) {
	for name, tc := range map[string]struct {
		namespace annotations
		pod       sandbox.Pod
		waits     bool
	}{
		"one that asks":                           {nil, job("work", annotations{completion: " True"}), true},
		"even if it would be restarted":           {nil, sandbox.Pod{Name: "work", Annotations: annotations{completion: "true"}}, true},
		"a job whose namespace asks":              {annotations{completion: "true"}, job("work", nil), true},
		"but not a server there":                  {annotations{completion: "true"}, sandbox.Pod{Name: "work"}, false},
		"nor a job that declines":                 {annotations{completion: "true"}, job("work", annotations{completion: "false"}), false},
		"a job that is not safe to evict":         {nil, job("work", annotations{safeToEvict: "false"}), true},
		"but not such a server":                   {nil, sandbox.Pod{Name: "work", Annotations: annotations{safeToEvict: "false"}}, false},
		"nor such a job whose namespace declines": {annotations{completion: "false"}, job("work", annotations{safeToEvict: "false"}), false},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *stage) {
				s.annotateNamespace(tc.namespace)
				node := s.AddNode()
				node.AddPods(tc.pod, sandbox.Pod{Name: "web"})
				if tc.waits {
					s.when(s.happened(journal.PodGone, "web"), func() {
						time.Sleep(s.scaled(minute))
						s.Finish("work")
					})
				}

				s.ended(s.depart(node), report.Drain, report.Done)

				assert.Equal(t, tc.waits, len(s.Journal.Find(journal.PodStopping, "work")) == 0)
				s.soonAfter(s.at(journal.PodGone, "work"), s.completed(node), 2*second)
			})
		})
	}
}

func TestAJobGetsItsWholeAllowanceAndNoMore(t *testing.T) {
	for name, namespace := range map[string]bool{"by its own annotation": false, "by its namespace's": true} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.drainTimeout(minute)
				asks := annotations{completion: "true", ownTimeout: "20 minutes"}
				pod := job("work", asks)
				if namespace {
					s.annotateNamespace(asks)
					pod = job("work", nil)
				}
				node := s.AddNode()
				node.AddPods(pod)

				s.ended(s.depart(node), report.Drain, report.Done, "deleted shop/work, which is left to finish")

				s.soonAfter(20*minute, s.at(journal.PodStopping, "work"), second)
			})
		})
	}
}

func TestAPodsOwnTimeoutBeatsItsNamespacesAndItsGroups(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Tags[ownTimeout] = "2 hours"
		s.Cloud.PutGroup(group)
		s.annotateNamespace(annotations{ownTimeout: s.scaled(8 * minute).String()})
		node := s.AddNode()
		protected := func(a annotations) annotations { a["karpenter.sh/do-not-disrupt"] = "true"; return a }
		node.AddPods(
			sandbox.Pod{Name: "first", Grace: second, Annotations: protected(annotations{ownTimeout: s.scaled(3 * minute).String()})},
			sandbox.Pod{Name: "second", Grace: second, Annotations: protected(annotations{})})

		s.depart(node)

		s.soonAfter(s.scaled(3*minute)-second, s.at(journal.PodStopping, "first"), second)
		s.soonAfter(s.scaled(8*minute)-second, s.at(journal.PodStopping, "second"), second)
	})
}

func TestAWrongValueIsWarnedOfAndIgnored(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.annotateNamespace(annotations{ownTimeout: "soon"})
		node := s.AddNode()
		node.AddPods(job("work", annotations{completion: "yes please"}), sandbox.Pod{Name: "web"})

		r := s.depart(node)

		s.ended(r, report.Drain, report.Done, "evicted 2 pods")
		if s.interrupted(crash) {
			return // the warnings may not have been saved
		}
		s.warned(r, `/work: its annotation offramp/wait-for-completion is ignored: "yes please" is neither true nor false`)
		s.warned(r, `/web: its namespace's annotation offramp/drain-timeout is ignored: "soon" is not a duration`)
	})
}

func TestNamespacesThatCannotBeRead(t *testing.T) {
	for name, tc := range map[string]struct {
		from, to time.Duration
		err      error
		// evicted is when the job is evicted, or below zero if it is left to finish.
		evicted time.Duration
	}{
		"for a minute are waited for":                {0, minute, apierrors.NewServiceUnavailable("busy"), -1},
		"after a hand-over count as they were":       {minute, time.Hour, apierrors.NewServiceUnavailable("busy"), -1},
		"after a hand-over, also if it is forbidden": {minute, time.Hour, forbid("list", "namespaces"), -1},
		"for good are waited for two minutes":        {0, time.Hour, apierrors.NewServiceUnavailable("busy"), 17 * minute},
		"by the RBAC are waited for just as long":    {0, time.Hour, forbid("list", "namespaces"), 17 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.annotateNamespace(annotations{completion: "true", ownTimeout: "1h"})
				node := s.AddNode()
				node.AddPods(job("work", nil))
				began := time.Now()
				s.InterceptKube(func(c apiserver.Call) error {
					if now := time.Since(began); c.Resource == "namespaces" && tc.from <= now && now < tc.to {
						return tc.err
					}
					return nil
				})
				s.after(20*minute, func() { s.Finish("work") })

				s.depart(node)

				if tc.evicted < 0 {
					s.never(journal.PodStopping, "work")
				} else {
					s.soonAfter(tc.evicted, s.at(journal.PodStopping, "work"), second)
				}
			})
		})
	}
}

func TestAJobThatItsNamespaceProtectsIsNotEvictedFromAnUnreachableNode(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.annotateNamespace(annotations{completion: "true"})
		node := s.AddNode()
		node.AddPods(job("work", nil), sandbox.Pod{Name: "web"})
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "namespaces" {
				time.Sleep(second)
			}
			return nil
		})
		node.Disconnect()

		s.depart(node)

		s.never(journal.Evicted, "work")
		s.soonAfter(0, s.at(journal.Evicted, "web"), 2*second)
	})
}

func TestPlanAndCheckWarnOfEveryWishThatWillBeCutShort(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(
			sandbox.Pod{Name: "slow", Grace: 2 * time.Hour},
			sandbox.Pod{Name: "slow-and-says-so", Grace: 2 * time.Hour, Annotations: annotations{ownTimeout: "2h"}},
			job("endless", annotations{completion: "true", ownTimeout: "12h"}),
			job("hopeful", annotations{safeToEvict: "false"}),
			job("modest", annotations{completion: "true", ownTimeout: "3h"}),
			sandbox.Pod{Name: "server", Annotations: annotations{safeToEvict: "false"}},
			sandbox.Pod{Name: "typo", Annotations: annotations{ownTimeout: "900"}},
			sandbox.Pod{Name: "agent", Owner: "DaemonSet", Grace: 2 * time.Hour},
		)
		s.drainTimeout(15 * minute)
		want := []string{
			"shop/endless asks for 12h0m0s, but the hook allows only 5h0m0s",
			"shop/hopeful has the annotation " + safeToEvict + "=false, but is waited for only 15m0s",
			"shop/server has " + safeToEvict + "=false, but is evicted all the same: with restartPolicy Always it would never finish",
			"shop/slow has a grace period of 2h0m0s, but is cut off after 15m0s",
			`shop/typo: its annotation offramp/drain-timeout is ignored: "900" is not a duration`,
		}

		plan := s.plan(node)
		var found []string
		for _, f := range troubles(s.checked(nil)) {
			found = append(found, f.Detail)
		}

		for _, got := range [][]string{plan.Warnings, found} {
			require.Len(t, got, len(want))
			for i := range want {
				assert.Contains(t, got[i], want[i])
			}
		}
		assert.Equal(t, 5*3600, plan.EstimateSeconds)
	})
}

func TestAPlanPromisesNoMoreThanTheHookAllows(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		group := sandbox.DefaultGroup()
		group.Tags[ownTimeout], group.Hooks[0].Heartbeat = "12h", 5*minute
		s.Cloud.PutGroup(group)

		plan := s.plan(s.blocked(minute))

		assert.Contains(t, strings.Join(plan.Warnings, "\n"), "the drain's timeout is 12h0m0s, but the hook allows only 8h20m0s")
		assert.Equal(t, 30000, plan.EstimateSeconds)
		assert.Contains(t, plan.Pods[0].Reason, "it is deleted after 8h16m30s")
	})
}

func TestAPodThatIsSlowToStopIsListedWithItsCutOff(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "slow", Stop: 2 * time.Hour})
		s.drainTimeout(5 * minute)
		began := time.Now()

		s.send(node.ScaleIn())
		time.Sleep(minute)

		stopping := s.stored(node).Step(report.Drain).Pods.Stopping
		require.Len(t, stopping, 1)
		assert.Equal(t, "is stopping, and will not get all of its grace period of 2h0m0s", stopping[0].Reason)
		s.soonAfter(5*minute+15*second, stopping[0].CutOffAt.Sub(began), second)
		s.await(node)
	})
}

func TestCheckNamesWhatAnOlderRBACLacks(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.API.Deny("list", "namespaces")
		s.InterceptKube(func(c apiserver.Call) error {
			if c.Resource == "namespaces" {
				return forbid("list", "namespaces")
			}
			return nil
		})

		s.foundOnly(s.checked(nil), check.Failed, "may not list namespaces", "kubectl apply -f rbac.yaml")
	})
}
