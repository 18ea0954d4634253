package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// A pod's annotations tell its kubelet how it behaves.
const (
	startAnnotation   = "sandbox/start"
	stopAnnotation    = "sandbox/stop"
	detachAnnotation  = "sandbox/detach"
	preStopAnnotation = "sandbox/pre-stop"
	runsForAnnotation = "sandbox/runs-for"
	healthAnnotation  = "sandbox/health"
)

// KubeletPass is how often a kubelet compares its pods' status in the API with its own, and corrects it.
const KubeletPass = 10 * time.Second

// requestPoll is how often a pod that shuts down looks whether its requests have been answered.
const requestPoll = 10 * time.Millisecond

// longestGraceSeconds is the longest grace period that a time.Duration can hold.
const longestGraceSeconds = int64(math.MaxInt64 / time.Second)

// pod is a pod's processes. It is guarded by the world's lock.
type pod struct {
	uid                  types.UID
	name, app, container string
	node                 *Node

	// address is set when the pod starts, and started once its kubelet has told the cluster so.
	address string
	started bool
	health  Health
	// startedAt is when it started, and changed when it last became ready or unready.
	startedAt, changed metav1.Time
	// readyInAPI is its Ready condition. passDue means that the kubelet is going to look at that in its next pass.
	readyInAPI, passDue bool
	route               route
	inFlight            int
	// A pod is stopping from its deletion on, and signalled from its SIGTERM on.
	stopping, signalled, ended bool
}

func (p *pod) alive() bool { return !p.ended && !p.node.off }

// accepting reports whether the pod takes new connections.
func (p *pod) accepting() bool {
	return p.address != "" && p.health.runs() && !p.signalled && p.alive()
}

// reported reports whether the pod has started, and the API agrees with its kubelet on whether it is ready.
func (p *pod) reported() bool { return p.started && p.readyInAPI == (p.health == Healthy) }

// startKubelets acts for every node, as a client of whichever control plane the world has.
func (w *World) startKubelets() {
	w.follow(w.Core.Pods(w.Namespace).Watch, metav1.ListOptions{}, func(e watch.Event) {
		if p, ok := e.Object.(*corev1.Pod); ok {
			w.syncPod(p, e.Type == watch.Deleted)
		}
	})
	w.follow(w.Core.Nodes().Watch, metav1.ListOptions{LabelSelector: worldLabel + "=" + w.Namespace}, func(e watch.Event) {
		if n, ok := e.Object.(*corev1.Node); ok {
			w.syncNode(n)
		}
	})
}

func (w *World) follow(open func(context.Context, metav1.ListOptions) (watch.Interface, error), options metav1.ListOptions, handle func(watch.Event)) {
	go func() {
		for w.ctx.Err() == nil {
			watcher, err := open(w.ctx, options)
			if err != nil {
				w.check(err)
				return
			}
			for e := range watcher.ResultChan() {
				handle(e)
			}
		}
	}()
}

func (w *World) syncNode(node *corev1.Node) {
	_, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	w.locked(func() {
		n := w.nodes[node.Name]
		if n == nil { // somebody has made it with kubectl
			return
		}
		if node.Spec.Unschedulable && !n.cordoned {
			w.Journal.Add(journal.Cordoned, n.Instance, "")
		}
		if labelled && !n.labelled {
			w.Journal.Add(journal.Labelled, n.Instance, "")
		}
		n.cordoned, n.labelled = node.Spec.Unschedulable, labelled
	})
}

func (w *World) syncPod(object *corev1.Pod, deleted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, p := w.nodes[object.Spec.NodeName], w.pods[object.Name]
	if n == nil {
		return
	}
	if p == nil || p.uid != object.UID {
		p = &pod{uid: object.UID, name: object.Name, container: object.Spec.Containers[0].Name, node: n}
		w.pods[object.Name] = p
		w.Journal.Add(journal.PodBound, object.Name, n.Instance)
		w.later(p, duration(object, startAnnotation), func() { w.start(p, object) })
	}
	p.app = object.Labels["app"]
	wasReady := p.readyInAPI
	p.readyInAPI = !deleted && IsReady(object)
	if !p.stopping && (object.DeletionTimestamp != nil || deleted) {
		w.beginToStop(p, object)
	}
	if wasReady && !p.readyInAPI && p.health == Healthy && !p.stopping {
		w.Journal.Add(journal.PodWithdrawn, p.name, "")
		w.restoreAtNextPass(p)
	}
	w.publish(p)
}

// IsReady reports whether the pod's Ready condition is true.
func IsReady(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// UntilKubeletPass returns the time until the kubelet's next pass. The passes count from when the node was added.
func (n *Node) UntilKubeletPass() time.Duration { return KubeletPass - time.Since(n.added)%KubeletPass }

// restoreAtNextPass has the kubelet put back a Ready condition that somebody has set to False. The caller holds the world's lock.
func (w *World) restoreAtNextPass(p *pod) {
	if p.passDue {
		return
	}
	p.passDue = true
	w.later(p, p.node.UntilKubeletPass(), func() {
		var differs bool
		w.locked(func() {
			p.passDue = false
			differs = !p.readyInAPI && p.health == Healthy && !p.stopping
		})
		if differs {
			w.Journal.Add(journal.PodRestored, p.name, "")
			w.report(p)
		}
	})
}

// beginToStop runs the pod's preStop, sends its SIGTERM, and kills it at the end of its grace period. The caller holds the world's lock.
func (w *World) beginToStop(p *pod, object *corev1.Pod) {
	var grace time.Duration
	if seconds := object.DeletionGracePeriodSeconds; seconds != nil {
		grace = time.Duration(min(*seconds, longestGraceSeconds)) * time.Second
	}
	p.stopping = true
	w.Journal.Add(journal.PodStopping, object.Name, grace.String())
	var preStop, takes time.Duration
	if p.health.runs() {
		preStop = min(grace, duration(object, preStopAnnotation))
		takes = min(grace, preStop+duration(object, stopAnnotation))
	}
	begin := func() {
		time.AfterFunc(preStop, func() {
			w.locked(func() { p.signalled = true })
			w.advertise(p.node)
		})
		w.later(p, takes, func() { w.stopWhenIdle(p, object, grace-takes) })
	}
	if p.node.silent {
		p.node.missed = append(p.node.missed, begin)
	} else {
		begin()
	}
}

// stopWhenIdle lets the pod answer its requests in flight, for what is left of its grace period.
func (w *World) stopWhenIdle(p *pod, object *corev1.Pod, left time.Duration) {
	var busy bool
	w.locked(func() { busy = p.inFlight > 0 })
	if busy && left > 0 {
		w.later(p, requestPoll, func() { w.stopWhenIdle(p, object, left-requestPoll) })
	} else {
		w.stop(p, object)
	}
}

func duration(p *corev1.Pod, annotation string) time.Duration {
	d, _ := time.ParseDuration(p.Annotations[annotation]) // absent is zero
	return d
}

// later has the pod's kubelet do f after d. A kubelet that is silent then does it when it reconnects.
func (w *World) later(p *pod, d time.Duration, f func()) {
	time.AfterFunc(d, func() {
		var silent bool
		w.locked(func() {
			if silent = p.node.silent; silent {
				p.node.missed = append(p.node.missed, f)
			}
		})
		if !silent && w.ctx.Err() == nil {
			f()
		}
	})
}

func (w *World) start(p *pod, object *corev1.Pod) {
	now := w.serverTime()
	var health Health
	var ended bool
	w.locked(func() {
		ended = p.ended
		if ended {
			return
		}
		w.podSerial++
		p.address = fmt.Sprintf("100.64.%d.%d", w.podSerial/256%256, w.podSerial%256)
		p.startedAt = now
		health = cmp.Or(w.futureHealth[p.app], Health(object.Annotations[healthAnnotation]))
	})
	if ended {
		return
	}
	w.setHealth(p, health)
	w.locked(func() { p.started = true })
	if runsFor := duration(object, runsForAnnotation); runsFor > 0 {
		w.later(p, runsFor, func() {
			var works bool
			w.locked(func() { works = p.accepting() })
			if works {
				w.finish(p)
			}
		})
	}
}

// end records that the pod's processes are gone.
func (w *World) end(p *pod) {
	w.locked(func() {
		p.ended = true
		w.publish(p)
	})
	w.Journal.Add(journal.PodGone, p.name, "")
}

func (w *World) stop(p *pod, object *corev1.Pod) {
	w.end(p)
	options := metav1.NewPreconditionDeleteOptions(string(object.UID))
	options.GracePeriodSeconds = new(int64)
	if err := w.Core.Pods(w.Namespace).Delete(w.ctx, object.Name, *options); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		w.check(err)
	}
	if detach := duration(object, detachAnnotation); detach > 0 {
		w.later(p, detach, func() {
			w.Journal.Add(journal.Detached, w.Volume(object.Name), "")
			if err := w.Storage.VolumeAttachments().Delete(w.ctx, w.Volume(object.Name), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				w.check(err)
			}
		})
	}
}
