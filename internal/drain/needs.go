package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
)

// A workload says what it needs by these annotations. The first two also work on its namespace.
const (
	timeoutAnnotation    = "offramp/drain-timeout"
	completionAnnotation = "offramp/wait-for-completion"
	safeToEvict          = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

const (
	awaitsNamespace = "waits until its namespace's annotations have been read"
	// namespacesTimeout is how long pods wait for a list of namespaces that fails.
	namespacesTimeout = 2 * time.Minute
)

// needs are what the annotations of one pod or namespace ask for.
type needs struct {
	record.Needs
	// mistake says which of them has a wrong value, and is ignored.
	mistake string
}

func needsOf(annotations map[string]string, whose string) (n needs) {
	var mistakes []string
	if value, set := annotations[timeoutAnnotation]; set {
		var err error
		if n.Timeout, err = config.ParseTimeout(value); err != nil {
			mistakes = append(mistakes, fmt.Sprintf("%s annotation %s is ignored: %v", whose, timeoutAnnotation, err))
		}
	}
	if value, set := annotations[completionAnnotation]; set {
		switch strings.ToLower(strings.TrimSpace(value)) {
		case "true":
			n.Completion = record.Awaited
		case "false":
			n.Completion = record.NotAwaited
		default:
			const format = "%s annotation %s is ignored: %.60q is neither true nor false"
			mistakes = append(mistakes, fmt.Sprintf(format, whose, completionAnnotation, value))
		}
	}
	n.mistake = strings.Join(mistakes, "; ")
	return n
}

// namespace is one that has any of the annotations.
type namespace struct {
	name string
	needs
}

func namespaceQuery(client *kube.Client) kube.Query[*corev1.NamespaceList, *corev1.Namespace, namespace] {
	return kube.Query[*corev1.NamespaceList, *corev1.Namespace, namespace]{
		What: "namespaces", Client: client, From: client.Core.Namespaces(),
		Keep: func(object *corev1.Namespace) (namespace, bool) {
			n := needsOf(object.Annotations, "its namespace's")
			return namespace{object.Name, n}, n != needs{}
		},
	}
}

// needsIn looks a namespace up. all is sorted by name.
func needsIn(all []namespace, name string) needs {
	i, found := slices.BinarySearchFunc(all, name, func(n namespace, name string) int { return strings.Compare(n.name, name) })
	if found {
		return all[i].needs
	}
	return needs{}
}

// withNeeds fills in what the pod asks for, by its own annotations or else its namespace's. A pod with
// restartPolicy Always may never finish, so only its own annotation has it waited for.
func (p Pod) withNeeds(namespace needs) Pod {
	p.Timeout = cmp.Or(p.own.Timeout, namespace.Timeout)
	p.mistake = cmp.Or(p.own.mistake, namespace.mistake)
	switch {
	case p.own.Completion == record.Awaited:
		p.completesBy = "the annotation " + completionAnnotation
	case p.own.Completion == record.NotAwaited, namespace.Completion == record.NotAwaited:
		p.optedOut = true
	case !p.runsToCompletion:
	case namespace.Completion == record.Awaited:
		p.completesBy = "its namespace's annotation " + completionAnnotation
	case p.notSafeToEvict:
		p.completesBy = "the annotation " + safeToEvict + "=false"
	}
	if p.completing() {
		p.Protected, p.protectedUntil = p.completesBy, time.Time{}
	}
	if p.expendable != "" {
		p.Protected, p.completesBy = "", ""
	}
	return p
}

// completing reports whether the pod is left to finish by itself.
func (p Pod) completing() bool { return p.completesBy != "" }

// withOwnTimeout returns the options with the pod's own timeout, if it has one.
func (p Pod) withOwnTimeout(o Options) Options {
	o.Timeout = cmp.Or(p.Timeout, o.Timeout)
	return o
}

// namespaceNeeds returns what a namespace asks for. While namespaces can't be read, the last known answer stands.
func (r *run) namespaceNeeds(view kube.View[namespace], name string) needs {
	if !view.Synced {
		return needs{Needs: r.State.Namespaces[name]}
	}
	r.State.NamespacesRead = true
	n := needsIn(view.Items, name)
	if n.Needs != (record.Needs{}) {
		r.State.Namespaces[name] = n.Needs
	} else {
		delete(r.State.Namespaces, name)
	}
	return n
}

// awaitNamespaces returns until when evictions wait for a first list of the namespaces, or zero if they don't.
// An eviction can't be taken back, and any pod may be one that its namespace protects.
func (r *run) awaitNamespaces(view kube.View[namespace], options Options, now time.Time) time.Time {
	if r.State.NamespacesRead {
		return time.Time{}
	}
	if until := r.State.Listed.Add(options.shortenedForSpot(namespacesTimeout)); now.Before(until) {
		return until
	}
	if view.Err != nil && !r.warnedOfNamespaces {
		r.warnedOfNamespaces = true
		r.Warn("the annotations of namespaces are unknown, and have no effect: " + view.Err.Error())
	}
	return time.Time{}
}

// LongestTimeout returns the longest timeout that any of the node's pods asks for. Pods that
// are left to finish don't count, since they go on with their work while their node is queued.
func (n *Node) LongestTimeout(ctx context.Context, pods []Pod) (longest time.Duration, err error) {
	namespaces := n.cluster.namespaces.get(n.Client).Await(ctx)
	for _, p := range pods {
		p = p.withNeeds(needsIn(namespaces.Items, p.Namespace))
		if p.MustGo() && !p.completing() {
			longest = max(longest, p.Timeout)
		}
	}
	return longest, cmp.Or(namespaces.Err, ctx.Err())
}
