package scenario

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// kubeOutage breaks the function's watches, and refuses its calls to the API server, between two times that count from now.
func (s *stage) kubeOutage(from, to time.Duration) {
	began := time.Now()
	s.InterceptKube(func(apiserver.Call) error {
		if at := time.Since(began); at >= from && at < to {
			return errors.New("connection refused")
		}
		return nil
	})
	s.after(from, s.BreakWatches)
}

// deny refuses one action of AWS, as a role that lacks its permission would.
func (s *stage) deny(action string) {
	s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if c.Action == action {
			return &cloud.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}
		}
		return nil
	})
}

func TestALaunchIsServedOnceIfItsEventIsDoubledOrLate(t *testing.T) {
	monitored(t, func(t *testing.T, w *cloudWatch) {
		w.withLaunchHook(nil)
		node, event := w.ScaleOut(sandbox.Launch{Joins: 2 * minute})
		w.send(snsBatch(event, event))
		w.send(event)
		time.Sleep(minute)
		w.send(event)
		w.invocations.Wait()

		late, err := w.invoke(event)

		require.NoError(t, errors.Join(err, w.errors))
		assert.Equal(t, []string{node.Instance + " has no open action on our launch hook"}, late.Ignored)
		w.launchEnded(node, "CONTINUE", 2*minute+settling, noticing)
		assert.Len(t, w.values(metrics.LaunchSeconds, "Result", "CONTINUE"), 1)
		assert.Equal(t, 1, w.calls("CompleteLifecycleAction"))
		assert.Empty(t, w.Cloud.Objects("active/"))
	})
}

func TestAShortOutageOfTheAPIServerDoesNotDecideALaunch(t *testing.T) {
	for name, c := range map[string]struct {
		from, to time.Duration
		launch   sandbox.Launch
		result   string
		after    time.Duration
	}{
		"before the timeout":         {9 * minute, 9*minute + 3*second, neverJoins, "ABANDON", 11 * minute},
		"at the timeout":             {10*minute - second, 10*minute + 10*second, neverJoins, "ABANDON", 12*minute + 10*second},
		"the kubelet was kept out":   {minute, 9 * minute, sandbox.Launch{Joins: 10*minute + 30*second}, "CONTINUE", 10*minute + 30*second + settling},
		"it is back for a Node, too": {10*minute - second, 10*minute + 10*second, sandbox.Launch{Joins: 10 * minute}, "CONTINUE", 10*minute + 10*second + settling},
	} {
		t.Run(name, func(t *testing.T) {
			monitored(t, func(t *testing.T, w *cloudWatch) {
				w.withLaunchHook(nil)
				w.kubeOutage(c.from, c.to)
				node := w.scaleOut(c.launch)
				w.invocations.Wait()
				w.launchEnded(node, c.result, c.after, 30*second)
				assert.Empty(t, w.values(metrics.LaunchTimeouts, "Cause", string(launch.Unknown)))
			})
		})
	}
}

func TestANodeThatKeepsFlappingIsNotLetInAtTheTimeout(t *testing.T) {
	for _, phase := range []time.Duration{second, 7 * second} {
		t.Run(phase.String(), func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.set("LAUNCH_TIMEOUT=2m")
				node := s.scaleOut(sandbox.Launch{})
				time.Sleep(phase)
				for range 12 {
					node.Disconnect()
					time.Sleep(6 * second)
					node.Reconnect()
					time.Sleep(6 * second)
				}
				s.launchEnded(node, "ABANDON", 2*minute, settling+noticing)
			})
		})
	}
}

func TestANodeThatIsShortOfDiskIsHeld(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(nil)
		node := s.scaleOut(sandbox.Launch{Taint: corev1.TaintNodeDiskPressure, Untainted: 3 * minute})
		s.invocations.Wait()
		s.launchEnded(node, "CONTINUE", 3*minute+settling, noticing)
	})
}

func TestALaunchWaitsForADaemonSetsPodThatIsPreemptingOthers(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.AddDaemonSet(sandbox.Pod{Name: "csi", Start: 20 * second})
		node := s.scaleOut(sandbox.Launch{NodeSpec: sandbox.NodeSpec{Edit: func(n *corev1.Node) {
			n.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: {}}
		}}})
		time.Sleep(3 * second)
		pods, err := s.Core.Pods(s.Namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, pods.Items, 1)
		pods.Items[0].Status.NominatedNodeName = node.Name
		_, err = s.Core.Pods(s.Namespace).UpdateStatus(t.Context(), &pods.Items[0], metav1.UpdateOptions{})
		require.NoError(t, err)
		time.Sleep(27 * second)

		node.Edit(func(n *corev1.Node) { n.Status.Allocatable = nil }) // the victims have gone
		s.invocations.Wait()

		s.launchEnded(node, "CONTINUE", 50*second+settling, noticing)
	})
}

func TestAnInstanceThatIsTerminatedDuringItsLaunchIsGivenUpAtOnce(t *testing.T) {
	for name, l := range map[string]sandbox.Launch{"with no Node": neverJoins, "with a Node": {Ready: sandbox.Never}} {
		t.Run(name, func(t *testing.T) {
			monitored(t, func(t *testing.T, w *cloudWatch) {
				w.withLaunchHook(nil)
				w.set("ON_LAUNCH_TIMEOUT=continue")
				node := w.scaleOut(l)
				time.Sleep(minute)

				w.Cloud.Crash(node.Instance)
				w.invocations.Wait()

				w.launchEnded(node, "ABANDON", minute, 30*second+noticing)
				assert.Zero(t, w.log.Lines("launch timed out"))
				assert.Less(t, w.calls("DescribeInstances"), 6)
			})
		})
	}
}

func TestAnIgnoredInstancePassesWhileTheClusterCannotBeRead(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		s.withLaunchHook(nil)
		s.kubeOutage(0, time.Hour)
		node, event := s.ScaleOut(neverJoins)
		s.Cloud.TagInstance(node.Instance, map[string]string{"offramp/ignore": "true"})
		s.send(event)
		s.invocations.Wait()
		s.launchEnded(node, "CONTINUE", 0, noticing)
	})
}

func TestALaunchWithAPermissionMissing(t *testing.T) {
	forbid := func(verb, resource string) func(*stage) {
		return func(s *stage) {
			s.InterceptKube(func(c apiserver.Call) error {
				if c.Verb == verb && c.Resource == resource {
					return apierrors.NewForbidden(corev1.Resource(resource), "", errors.New("cannot "+verb))
				}
				return nil
			})
		}
	}
	for name, c := range map[string]struct {
		breakIt   func(*stage)
		good      time.Duration
		bad, says string
	}{
		"watch nodes": {forbid("watch", "nodes"), 2 * minute, "ABANDON", "cannot watch"},
		"watch pods":  {forbid("watch", "pods"), 2 * minute, "ABANDON", "cannot watch"},
		"list nodes":  {forbid("list", "nodes"), 10 * minute, "CONTINUE", "cannot list"},
		// Its tags might exempt the instance that has no Node.
		"ec2:DescribeInstances": {func(s *stage) { s.deny("DescribeInstances") }, 2 * minute, "CONTINUE", "DescribeInstances"},
		"EC2 hangs":             {func(s *stage) { s.Hang("ec2", 0, time.Hour) }, 2 * minute, "CONTINUE", "EC2"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(nil)
				c.breakIt(s)
				good, bad := s.scaleOut(sandbox.Launch{Joins: 2 * minute}), s.scaleOut(neverJoins)
				s.invocations.Wait()
				s.launchEnded(good, "CONTINUE", c.good, minute)
				s.launchEnded(bad, c.bad, 10*minute, minute)
				assert.Contains(t, s.log.String(), c.says)
				assert.Less(t, s.calls("DescribeInstances"), 80)
			})
		})
	}
}

func TestALaunchThatTheRoleMayNotActOnEndsByItsHooksDefault(t *testing.T) {
	for action, tc := range map[string]struct {
		// endsBy is when the hook has timed out, and forgottenBy when the bucket has nothing of the launch any more.
		endsBy, forgottenBy time.Duration
		invocationFails     bool
	}{
		"RecordLifecycleActionHeartbeat": {4 * minute, 13 * minute, true},
		"CompleteLifecycleAction":        {18 * minute, 19 * minute, false},
	} {
		t.Run(action, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.deny(action)
				node, event := s.ScaleOut(sandbox.Launch{})
				s.invocations.Go(func() {
					_, err := s.invoke(event)
					assert.Equal(t, tc.invocationFails, err != nil, err)
				})

				s.tickFor(tc.endsBy)

				assert.Equal(t, "InService", s.Cloud.State(node.Instance))
				assert.Contains(t, s.log.String(), action)

				s.tickFor(tc.forgottenBy - tc.endsBy)

				assert.Zero(t, s.running.Load())
				assert.Empty(t, s.Cloud.Objects("active/"))
			})
		})
	}
}

func TestALaunchOutlastsAServiceThatHangs(t *testing.T) {
	for _, service := range []string{"autoscaling", "s3"} {
		t.Run(service, func(t *testing.T) {
			virtual(t, func(_ *testing.T, s *stage) {
				s.withLaunchHook(nil)
				s.set("LAUNCH_TIMEOUT=6m")
				s.Hang(service, 2*minute, 3*minute+30*second)
				good, bad := s.scaleOut(sandbox.Launch{Joins: 2 * minute}), s.scaleOut(neverJoins)
				s.tickFor(7 * minute)
				s.launchEnded(good, "CONTINUE", 2*minute+settling, 100*second)
				s.launchEnded(bad, "ABANDON", 6*minute, 20*second)
			})
		})
	}
}

func TestALaunchThatBeginsInAnOutageOfS3WaitsForItsEnd(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.withLaunchHook(nil)
		c.set("LAUNCH_TIMEOUT=4m")
		c.s3Outage(9*minute + 30*second)
		good, goodEvent := c.ScaleOut(sandbox.Launch{Joins: 2 * minute})
		bad, badEvent := c.ScaleOut(neverJoins)

		_, err := c.invoke(snsBatch(goodEvent, badEvent))
		time.Sleep(time.Until(c.began.Add(minute)))
		c.tickFor(15 * minute)

		require.ErrorContains(t, err, "s3://offramp-state/active/")
		c.launchEnded(good, "CONTINUE", 10*minute+settling, noticing)
		c.launchEnded(bad, "ABANDON", 14*minute, noticing)
		c.raises("StuckInstanceAlarm", "LaunchTimeoutAlarm")
	})
}
