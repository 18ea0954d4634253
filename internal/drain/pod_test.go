package drain

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/kube"
)

func TestWhatAPodIs(t *testing.T) {
	type traits struct {
		stays, protected string
		priority         int32
		hostPort         bool
	}
	for manifest, want := range map[string]traits{
		`{}`: {},
		`metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}`:       {stays: "belongs to a DaemonSet"},
		`metadata: {ownerReferences: [{kind: DaemonSet}]}`:                         {},
		`metadata: {annotations: {kubernetes.io/config.mirror: ""}}`:               {stays: "is a static pod"},
		`metadata: {labels: {cluster.x-k8s.io/drain: Skip}}`:                       {stays: "has the label cluster.x-k8s.io/drain=skip"},
		`metadata: {deletionGracePeriodSeconds: 0, finalizers: [example.com/one]}`: {stays: "has finished"},
		`status: {phase: Failed}`:                                                  {stays: "has finished"},
		`metadata: {annotations: {karpenter.sh/do-not-disrupt: " True"}}`:          {protected: "the annotation karpenter.sh/do-not-disrupt"},
		`metadata: {annotations: {karpenter.sh/do-not-disrupt: "false"}}`:          {},
		`spec: {priority: 2000001000}`:                                             {priority: 2000001000},
		`spec: {priorityClassName: system-cluster-critical}`:                       {priority: 2000000000},
		`spec: {hostNetwork: true}`:                                                {hostPort: true},
		`spec: {initContainers: [{ports: [{hostPort: 80}]}]}`:                      {hostPort: true},
		`spec: {containers: [{ports: [{containerPort: 80}]}]}`:                     {},
	} {
		var object corev1.Pod
		require.NoError(t, yaml.UnmarshalStrict([]byte(manifest), &object))

		p := newPod(&object, &kube.Client{})

		assert.Equal(t, want, traits{p.Stays.String(), p.Protected, p.Priority, p.HostPort}, manifest)
	}
}
