package scenario

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// Machines are literal YAML: a fixture built from the product's constants would share their mistakes.
const (
	controlPlaneMachine = `
metadata:
  labels: {cluster.x-k8s.io/control-plane: ""}
  ownerReferences: [{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, name: cp, uid: "1"}]
`
	etcdMember = controlPlaneMachine + `  annotations: {pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup: ""}`
)

// machineNode returns a node with a pod and a volume, which names the Machine m in the world's namespace.
func (s *stage) machineNode(stop time.Duration) *sandbox.Node {
	node := s.AddNode(sandbox.NodeSpec{Edit: func(n *corev1.Node) {
		n.Annotations = map[string]string{"cluster.x-k8s.io/machine": "m", "cluster.x-k8s.io/cluster-namespace": s.Namespace}
	}})
	node.AddPods(sandbox.Pod{Name: "db", Stop: s.scaled(stop), Detach: s.scaled(20 * second)})
	return node
}

func (s *stage) addMachine(api *apiserver.Server, client dynamic.Interface, version, manifest string) dynamic.ResourceInterface {
	if api != nil {
		api.ServeMachines(version)
	}
	var m unstructured.Unstructured
	require.NoError(s.t, yaml.Unmarshal([]byte("apiVersion: cluster.x-k8s.io/"+version+"\nkind: Machine\n"+manifest), &m))
	m.SetName("m")
	machines := client.Resource(schema.GroupVersionResource{Group: "cluster.x-k8s.io", Version: version, Resource: "machines"}).Namespace(s.Namespace)
	_, err := machines.Create(s.t.Context(), &m, metav1.CreateOptions{})
	require.NoError(s.t, err)
	return machines
}

func TestAMachineDecidesTheDrainAndTheVolumeWait(t *testing.T) {
	const done, skipped = report.Done, report.Skipped
	for name, tc := range map[string]struct {
		machine        string
		drain, volumes report.Status
	}{
		"control plane that has left etcd": {controlPlaneMachine, skipped, skipped},
		"control plane still in etcd":      {etcdMember, done, done},
		"owner of another group":           {strings.Replace(controlPlaneMachine, "controlplane.cluster", "cluster", 1), done, done},
		"waiting on a pre-terminate hook":  {`status: {deletion: {waitForPreTerminateHookStartTime: "2026-01-01T00:00:00Z"}}`, skipped, skipped},
		"excluded from draining":           {`metadata: {annotations: {machine.cluster.x-k8s.io/exclude-node-draining: ""}}`, skipped, done},
		"excluded from the volume wait":    {`metadata: {annotations: {machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach: ""}}`, done, skipped},
		"worker of a machine pool":         {`metadata: {ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta1, kind: MachinePool, name: p, uid: "1"}]}`, done, done},
	} {
		for _, version := range []string{"v1beta1", "v1beta2"} {
			t.Run(name+" in "+version, func(t *testing.T) {
				anywhere(t, func(t *testing.T, s *stage) {
					node := s.machineNode(20 * second)
					s.addMachine(s.API, s.Dynamic, version, tc.machine)

					r := s.depart(node)

					s.ended(r, report.Drain, tc.drain)
					s.ended(r, report.Volumes, tc.volumes)
					assert.Equal(t, tc.drain == done, s.evictions() > 0)
					if tc.drain == done && tc.volumes == done {
						assert.Less(t, s.at(journal.Detached, s.Volume("db")), s.completed(node))
					}
				})
			})
		}
	}
}

func TestAMachineThatIsAbsentOrUnreadableAllowsBoth(t *testing.T) {
	for name, err := range map[string]error{"absent": nil, "forbidden": forbid("list", "machines"), "out of reach": errors.New("connection refused")} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(_ *testing.T, s *stage) {
				node := s.machineNode(20 * second)
				if err != nil {
					s.addMachine(s.API, s.Dynamic, "v1beta2", controlPlaneMachine)
				}
				s.InterceptKube(func(c apiserver.Call) error {
					if c.Resource == "machines" {
						return err
					}
					return nil
				})

				r := s.depart(node)

				s.ended(r, report.Drain, report.Done, "evicted 1 pod")
				s.ended(r, report.Volumes, report.Done)
			})
		})
	}
}

func TestWhereTheKubeletHasStoppedTheLogHasOneLine(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.machineNode(20 * second)
		node.StopKubelet()
		s.addMachine(s.API, s.Dynamic, "v1beta2", controlPlaneMachine)

		s.depart(node)

		assert.Zero(t, s.evictions())
		assert.Equal(t, 1, s.log.Lines("kubelet may have stopped"))
		assert.Zero(t, s.log.Lines(`"level":"WARN"`))
		s.soonAfter(0, s.completed(node), second)
	})
}

func TestLeavingEtcdInMidDrainEndsTheDrain(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		node := s.machineNode(3 * time.Hour)
		machines := s.addMachine(s.API, s.Dynamic, "v1beta2", etcdMember)
		s.after(s.scaled(40*second), func() {
			_, err := machines.Patch(t.Context(), "m", types.MergePatchType, []byte(`{"metadata":{"annotations":null}}`), metav1.PatchOptions{})
			assert.NoError(t, err)
		})

		r := s.depart(node)

		s.ended(r, report.Drain, report.Skipped, "pre-terminate")
		s.soonAfter(s.scaled(39*second), s.completed(node), 2*second)
	})
}

func TestMachinesAreReadFromAManagementCluster(t *testing.T) {
	anywhere(t, func(_ *testing.T, s *stage) {
		node := s.machineNode(20 * second)
		management, client, kubeconfig := s.AddCluster()
		s.addMachine(management, client, "v1beta1", controlPlaneMachine)
		s.Cloud.PutSecret("management", kubeconfig)
		s.set("MANAGEMENT_KUBECONFIG_SECRET=management")

		s.ended(s.depart(node), report.Drain, report.Skipped, "pre-terminate")
	})
}
