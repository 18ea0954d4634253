//go:build e2e && linux

package nodes

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/realnodes"
)

const (
	appName = "web"
	appPort = 8080
)

var appLabels = map[string]string{"app": appName}

// app is a Deployment with the default strategy. Its server shuts down gracefully, and has no preStop hook.
type app struct {
	name string
	// departing and staying count its replicas on the node that departs, and elsewhere.
	departing, staying int
	startup            time.Duration
	// budget gives it a PDB that lets one pod be unavailable.
	budget bool
	// local gives its Service traffic policy Local, and its load balancer health checks.
	local bool
}

func (a app) replicas() int { return a.departing + a.staying }

var apps = []app{
	{name: "one-of-two-replicas", departing: 1, staying: 1},
	{name: "both-replicas", departing: 2},
	{name: "both-replicas-under-a-PDB", departing: 2, budget: true},
	{name: "single-slow-replica", departing: 1, startup: 10 * time.Second},
	{name: "local-single-replica", departing: 1, startup: 3 * time.Second, local: true},
	{name: "local-both-replicas", departing: 2, local: true},
}

// deploy runs the app, and returns its Service once the nodes forward that to every pod.
func (s *stage) deploy() *corev1.Service {
	policy, forwarding := corev1.ServiceExternalTrafficPolicyCluster, s.cluster.Nodes()
	if s.app.local {
		policy, forwarding = corev1.ServiceExternalTrafficPolicyLocal, []*realnodes.Node{s.departing}
	}
	service, err := s.Core.Services(s.Namespace).Create(s.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: appName},
		Spec: corev1.ServiceSpec{
			Type:                  corev1.ServiceTypeLoadBalancer,
			Selector:              appLabels,
			ExternalTrafficPolicy: policy,
			Ports:                 []corev1.ServicePort{{Port: appPort}},
		},
	}, metav1.CreateOptions{})
	require.NoError(s.t, err)
	_, err = s.Apps.Deployments(s.Namespace).Create(s.t.Context(), s.app.deployment(), metav1.CreateOptions{})
	require.NoError(s.t, err)

	s.scaleOnto(s.departing, s.app.departing)
	if s.app.staying > 0 {
		s.scaleOnto(s.cluster.Nodes()[0], s.app.replicas())
	}
	s.await(s.checkWhole)
	if s.app.budget {
		s.addBudget()
	}
	for _, n := range forwarding {
		s.awaitEveryPod(net.JoinHostPort(n.Address, strconv.Itoa(int(service.Spec.Ports[0].NodePort))))
	}
	return service
}

func (a app) deployment() *appsv1.Deployment {
	server := corev1.Container{
		Name:  "server",
		Image: realnodes.Image,
		Args:  []string{fmt.Sprint("-listen=:", appPort), fmt.Sprint("-startup=", a.startup)},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(appPort)}},
			PeriodSeconds: 1,
			// A busy machine must not make a pod unready.
			TimeoutSeconds: 5,
		},
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: appName},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)),
			Selector: &metav1.LabelSelector{MatchLabels: appLabels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: appLabels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{server}},
			},
		},
	}
}

// scaleOnto adds replicas on one node by cordoning the others meanwhile, so nothing ties the pods to that node.
func (s *stage) scaleOnto(node *realnodes.Node, replicas int) {
	others := slices.DeleteFunc(s.cluster.Nodes(), func(n *realnodes.Node) bool { return n == node })
	s.setUnschedulable(others, true)
	defer s.setUnschedulable(others, false)

	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, err := s.Apps.Deployments(s.Namespace).Patch(s.t.Context(), appName, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(s.t, err)
	s.await(func() error {
		if scheduled := s.pods("spec.nodeName!="); len(scheduled) != replicas {
			return fmt.Errorf("%d of %d pods are scheduled", len(scheduled), replicas)
		}
		return nil
	})
}

// setUnschedulable waits for the taint that follows a cordon, by which time the scheduler has seen the cordon too.
func (s *stage) setUnschedulable(nodes []*realnodes.Node, unschedulable bool) {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, unschedulable)
	for _, n := range nodes {
		s.await(func() error {
			node, err := s.Core.Nodes().Patch(s.t.Context(), n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			if err == nil && (len(node.Spec.Taints) > 0) != unschedulable {
				return fmt.Errorf("%s has the taints %v", n.Name, node.Spec.Taints)
			}
			return err
		})
	}
}

func (s *stage) addBudget() {
	budgets := s.Policy.PodDisruptionBudgets(s.Namespace)
	_, err := budgets.Create(s.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: appName},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: appLabels},
			MaxUnavailable: new(intstr.FromInt(1)),
		},
	}, metav1.CreateOptions{})
	require.NoError(s.t, err)
	s.await(func() error {
		budget, err := budgets.Get(s.t.Context(), appName, metav1.GetOptions{})
		if err == nil && budget.Status.DisruptionsAllowed != 1 {
			return fmt.Errorf("the PDB has the status %v", budget.Status)
		}
		return err
	})
}

// pods leaves out those whose containers have all ended, since a node may be switched off before its kubelet has deleted them.
func (s *stage) pods(fields ...string) []corev1.Pod {
	fieldSelector := strings.Join(append(fields, "status.phase!=Succeeded", "status.phase!=Failed"), ",")
	list, err := s.Core.Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{FieldSelector: fieldSelector})
	require.NoError(s.t, err)
	return list.Items
}

// checkWhole succeeds when the app has just the pods that it wants, each of them ready and owned.
func (s *stage) checkWhole() error {
	pods := s.pods()
	if len(pods) != s.app.replicas() {
		return fmt.Errorf("there are %d pods, not %d", len(pods), s.app.replicas())
	}
	for _, pod := range pods {
		if !sandbox.IsReady(&pod) || pod.DeletionTimestamp != nil || metav1.GetControllerOf(&pod) == nil {
			return fmt.Errorf("the pod %s is unready, terminating or without an owner: %v", pod.Name, &pod)
		}
	}
	return nil
}

// awaitEveryPod waits until each of the app's pods has answered at an address.
func (s *stage) awaitEveryPod(address string) {
	client := newClient(newConnections)
	answered := map[string]bool{}
	s.await(func() error {
		pod, err := ask(client, address)
		if err != nil {
			return err
		}
		answered[pod] = true
		if len(answered) < s.app.replicas() {
			return fmt.Errorf("only %v have answered at %s", answered, address)
		}
		return nil
	})
}
