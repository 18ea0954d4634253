package node

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/report"
)

// GateAnnotation tells a gate's controller that the departure is waiting for it. Its value is the step that waits.
const GateAnnotation = "offramp/gate"

func gatesOf(n *corev1.Node) (gates []string) {
	for key := range n.Annotations {
		if IsGate(key, report.PreDrain) || IsGate(key, report.PreTerminate) {
			gates = append(gates, key)
		}
	}
	slices.Sort(gates)
	return gates
}

// IsGate reports whether an annotation makes that step wait, as pre-drain.offramp/NAME does.
func IsGate(annotation string, step report.Name) bool {
	prefix, _, _ := strings.Cut(annotation, "/")
	name, ours := strings.CutSuffix(strings.ToLower(prefix), ".offramp")
	return ours && name == string(step) && prefix != annotation
}

// SetGate says on the Node which step waits for its gates. An empty name removes the annotation.
func (n *Node) SetGate(ctx context.Context, step report.Name) error {
	if step == "" {
		return n.annotate(ctx, GateAnnotation, nil)
	}
	return n.annotate(ctx, GateAnnotation, new(string(step)))
}
