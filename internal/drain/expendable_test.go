package drain

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichPodsHaveNothingToLose(t *testing.T) {
	const (
		crashes = `{name: main, state: {waiting: {reason: CrashLoopBackOff}}}`
		runs    = `state: {running: {}}}`
		ended   = `{name: main, state: {terminated: {exitCode: 0}}}`
	)
	for name, tc := range map[string]struct{ pod, want string }{
		"it crashes":                      {`status: {phase: Running, containerStatuses: [` + crashes + `]}`, "only crashes"},
		"it crashes beside its sidecar":   {`status: {phase: Running, containerStatuses: [` + crashes + `, {name: istio-proxy, ` + runs + `]}`, "only crashes"},
		"one of its containers crashes":   {`status: {phase: Running, containerStatuses: [` + crashes + `, {name: postgres, ` + runs + `]}`, ""},
		"a ReplicaSet's exporter crashes": {`{metadata: {ownerReferences: [{kind: ReplicaSet, controller: true}]}, status: {phase: Running, containerStatuses: [` + crashes + `, {name: worker, ` + runs + `]}}`, ""},
		"it fails its readiness probe":    {`status: {phase: Running, containerStatuses: [{name: main, ` + runs + `]}`, ""},
		"its image can't be pulled":       {`status: {phase: Pending, containerStatuses: [{name: main, state: {waiting: {reason: ImagePullBackOff}}}]}`, "has never started"},
		"its init container is at work":   {`status: {phase: Pending, initContainerStatuses: [{name: restore, ` + runs + `]}`, ""},
		"it is between two containers":    {`status: {phase: Pending, initContainerStatuses: [` + ended + `], containerStatuses: [{name: b, state: {waiting: {reason: PodInitializing}}}]}`, ""},
		"only a job's sidecar runs":       {`{spec: {restartPolicy: Never}, status: {phase: Running, containerStatuses: [` + ended + `, {name: linkerd-proxy, ` + runs + `]}}`, "has ended its work"},
		"a job's other container runs":    {`{spec: {restartPolicy: Never}, status: {phase: Running, containerStatuses: [` + ended + `, {name: upload, ` + runs + `]}}`, ""},
		"a server is about to run again":  {`{spec: {restartPolicy: Always}, status: {phase: Running, containerStatuses: [` + ended + `]}}`, ""},
	} {
		var pod corev1.Pod
		require.NoError(t, yaml.Unmarshal([]byte(tc.pod), &pod), name)
		assert.Equal(t, tc.want, whyExpendable(&pod), name)
	}
}
