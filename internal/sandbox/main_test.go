package sandbox_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/controlplane"
)

var (
	useControlPlane = flag.Bool("control-plane", false, "hold a real control plane to the tests of the stand-in")
	controlPlane    *controlplane.ControlPlane
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *useControlPlane {
		var err error
		controlPlane, err = controlplane.Start(context.Background())
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		defer controlPlane.Stop()
	}
	m.Run()
}

// world adds a test's conveniences to a sandbox.
type world struct {
	*sandbox.World
	t *testing.T
}

func newWorld(t *testing.T, o sandbox.Options) world {
	o.Fail = func(err error) { t.Error(err) }
	w := world{sandbox.New(t.Context(), o), t}
	t.Cleanup(func() {
		w.Close()
		if !w.Live {
			time.Sleep(time.Minute) // This lets goroutines end that are between two steps.
		}
		if t.Failed() {
			t.Log(w.Journal)
		}
	})
	return w
}

// virtual runs a test on virtual time.
func virtual(t *testing.T, test func(*testing.T, world)) {
	if controlPlane != nil {
		t.Skip("needs virtual time")
	}
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, sandbox.Options{})) })
}

// anywhere runs a test on the real control plane if there is one, and otherwise on the stand-in.
func anywhere(t *testing.T, test func(*testing.T, world)) {
	t.Parallel()
	if controlPlane == nil {
		virtual(t, test)
		return
	}
	test(t, newWorld(t, sandbox.Options{Live: true, ControlPlane: &controlPlane.ControlPlane}))
}

func (w world) pod(name string) *corev1.Pod {
	pod, err := w.Core.Pods(w.Namespace).Get(w.t.Context(), name, metav1.GetOptions{})
	require.NoError(w.t, err)
	return pod
}

func (w world) pods(app string) []corev1.Pod {
	list, err := w.Core.Pods(w.Namespace).List(w.t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	require.NoError(w.t, err)
	return list.Items
}

func (w world) budget(name string) *policyv1.PodDisruptionBudget {
	b, err := w.Policy.PodDisruptionBudgets(w.Namespace).Get(w.t.Context(), name, metav1.GetOptions{})
	require.NoError(w.t, err)
	return b
}

func (w world) patchStatus(name, patch string) *corev1.Pod {
	pod, err := w.Core.Pods(w.Namespace).Patch(w.t.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	require.NoError(w.t, err)
	return pod
}

func (w world) withdraw(name string) *corev1.Pod {
	return w.patchStatus(name, `{"status":{"conditions":[{"type":"Ready","status":"False","reason":"Withdrawn"}]}}`)
}

func (w world) release(name string) {
	w.patchStatus(name, `{"metadata":{"labels":{"pod-template-hash":null}}}`)
}

func (w world) evict(name string, options metav1.DeleteOptions) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: name}, DeleteOptions: &options}
	return w.Core.Pods(w.Namespace).EvictV1(w.t.Context(), eviction)
}

func readyCondition(pod *corev1.Pod) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c
		}
	}
	return corev1.PodCondition{}
}
