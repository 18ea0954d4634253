//go:build e2e && linux

package nodes

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/sandbox/realnodes"
)

const (
	deregistrationDelay = 3 * time.Second
	// margin is how long traffic runs before a departure begins, and after the app is whole again.
	margin = 2 * time.Second
	// podEvent is the kind of the journal's facts about the app's pods.
	podEvent journal.Kind = "pod"
)

// stage is an app on real nodes, one of which is about to depart, behind a load balancer that has them all as targets.
type stage struct {
	*sandbox.World
	t         testing.TB
	app       app
	cluster   *realnodes.Cluster
	departing *realnodes.Node
	balancer  *cloud.Balancer
	proxy     *realnodes.Proxy
	// dead is closed when the departing node has been killed.
	dead chan struct{}
	// background has the goroutines that end with the test's context.
	background sync.WaitGroup
}

func newStage(t testing.TB, a app) *stage {
	s := newEmptyStage(t)
	s.app = a
	s.journalPods()
	s.addBalancer(s.deploy())
	require.Len(t, s.pods("spec.nodeName="+s.departing.Name), a.departing)
	return s
}

// newEmptyStage has the nodes, but no app and no load balancer.
func newEmptyStage(t testing.TB) *stage {
	s := &stage{t: t, cluster: sharedCluster(t), dead: make(chan struct{})}
	added, err := s.cluster.AddNodes(t.Context(), 1)
	require.NoError(t, err)
	s.departing = added[0]
	s.World = sandbox.New(t.Context(), sandbox.Options{
		Live:         true,
		ControlPlane: &s.cluster.ControlPlane.ControlPlane,
		Fail:         func(err error) { t.Error(err) },
	})
	t.Cleanup(s.close)

	s.launchInstances()
	return s
}

// launchInstances puts the nodes in the sandbox's group. The departing one is killed as soon as its instance is terminated.
func (s *stage) launchInstances() {
	template, err := iam.Load(project + "template.yaml")
	require.NoError(s.t, err)
	s.Cloud.Enforce(template, nil)
	s.PinDocument(os.DirFS(project + "bin"))
	s.Cloud.OnTerminate = func(instance string) {
		assert.Equal(s.t, s.departing.Instance, instance)
		assert.NoError(s.t, s.departing.Kill())
		close(s.dead)
	}
	for _, n := range s.cluster.Nodes() {
		instance := cloud.Instance{ID: n.Instance, Group: sandbox.Group, DNSName: n.Name, Address: n.Address, Agent: &cloud.Agent{Run: n.RunScript}}
		if runtime.GOARCH == "arm64" {
			instance.Arch = "arm64"
		}
		s.Cloud.Launch(instance)
	}
	// The node downloads route-purge from the sandbox's S3.
	require.NoError(s.t, s.departing.Forward(strings.TrimPrefix(s.Endpoint, "http://")))
}

// addBalancer adds the Service's target group, whose registrations decide which nodes the proxy uses.
func (s *stage) addBalancer(service *corev1.Service) {
	nodePort := int(service.Spec.Ports[0].NodePort)
	var err error
	s.proxy, err = s.cluster.StartProxy(s.t.Context(), nodePort, int(service.Spec.HealthCheckNodePort))
	require.NoError(s.t, err)
	tags := sandbox.OwnTags()
	tags["kubernetes.io/service-name"] = s.Namespace + "/" + appName
	s.balancer = s.Cloud.AddBalancer(cloud.BalancerSpec{Name: appName, Kind: cloud.InstanceGroup, Tags: tags, Delay: deregistrationDelay})
	for _, n := range s.cluster.Nodes() {
		s.balancer.Register(n.Instance, nodePort)
	}
	s.background.Go(func() { assert.NoError(s.t, s.proxy.Follow(s.t.Context(), s.Journal, appName)) })
	s.awaitEveryPod(s.proxy.Address)
	if s.app.local {
		s.background.Go(s.reportHealth)
		s.await(func() error {
			if healthy := s.balancer.Healthy(); healthy != 1 {
				return fmt.Errorf("%d targets are healthy, and only one has pods", healthy)
			}
			return nil
		})
	}
}

// reportHealth makes the sandbox's ELB say what the proxy's health checks find.
func (s *stage) reportHealth() {
	for retry.Sleep(s.t.Context(), 100*time.Millisecond) {
		healthy, err := s.proxy.Healthy()
		assert.NoError(s.t, err)
		for instance, passes := range healthy {
			s.balancer.SetServing(instance, passes)
		}
	}
}

// journalPods adds each change of a pod to the journal, so that a dropped request can be traced to its cause.
func (s *stage) journalPods() {
	watcher, err := s.Core.Pods(s.Namespace).Watch(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	s.background.Go(func() {
		for e := range watcher.ResultChan() {
			if pod, ok := e.Object.(*corev1.Pod); ok {
				owned := metav1.GetControllerOf(pod) != nil
				terminating := pod.DeletionTimestamp != nil
				state := fmt.Sprintf("%s on %q: %s ready=%t owned=%t terminating=%t",
					e.Type, pod.Spec.NodeName, pod.Status.Phase, sandbox.IsReady(pod), owned, terminating)
				s.Journal.Add(podEvent, pod.Name, state)
			}
		}
	})
}

// underTraffic takes the node out in the given way, with a load of each kind running until the app is whole again.
// It returns the time from the start of the departure to the node's death.
func (s *stage) underTraffic(depart func(), kinds ...clientKind) (time.Duration, map[clientKind]tally) {
	loads := map[clientKind]*load{}
	for _, kind := range kinds {
		loads[kind] = startLoad(s.t.Context(), s.proxy.Address, kind)
	}
	time.Sleep(margin)

	began := time.Now()
	depart()
	terminated := s.Journal.Find(journal.Terminated, s.departing.Instance)
	require.Len(s.t, terminated, 1, "the instance is terminated")
	<-s.dead
	for _, pod := range s.pods("spec.nodeName=" + s.departing.Name) {
		require.FailNow(s.t, "a pod died with the node", pod.Name)
	}
	s.await(s.checkWhole)
	time.Sleep(margin)

	tallies := map[clientKind]tally{}
	for kind, l := range loads {
		tallies[kind] = l.stop()
	}
	return terminated[0].At.Sub(began), tallies
}

func (s *stage) await(check func() error) {
	s.t.Helper()
	require.NoError(s.t, realnodes.Await(s.t.Context(), check))
}

// close leaves the cluster as the stage found it.
func (s *stage) close() {
	s.background.Wait()
	if s.proxy != nil {
		s.proxy.Stop()
	}
	s.Close()
	assert.Empty(s.t, s.Cloud.Denied(), "the template's role falls short")
	if s.t.Failed() {
		s.t.Logf("journal:\n%.20000s\nthe departing node's logs:\n%s", s.Journal, s.departing.Logs())
	}

	// The test's own context has ended by now.
	ctx := context.Background()
	assert.NoError(s.t, s.departing.Kill())
	assert.NoError(s.t, s.Core.Nodes().Delete(ctx, s.departing.Name, metav1.DeleteOptions{}))
	_, err := s.cluster.Kubectl(ctx, "delete", "deployments,services,pdb", "--all", "--wait=false", "--namespace", s.Namespace)
	assert.NoError(s.t, err)
}
