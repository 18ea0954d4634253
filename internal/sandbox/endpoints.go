package sandbox

import (
	"slices"
	"strconv"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// EndpointLag is how long kube-proxy takes to act on a change of a pod. On real nodes that is 0.1 to 1 s.
const EndpointLag = 500 * time.Millisecond

// endpoint is what Services know of a pod. Its zero value is a pod that gets no traffic.
type endpoint struct {
	// app is the label by which Services select it.
	app string
	// terminating means that the pod is being deleted, though its Ready condition is still true.
	terminating bool
}

// route is a pod's way into its Services. It is guarded by the world's lock.
type route struct {
	// published is the endpoint by the API, and applied the one by kube-proxy's rules.
	published, applied endpoint
}

// endpointChange is on its way to kube-proxy.
type endpointChange struct {
	pod *pod
	to  endpoint
	due time.Time
}

func (e endpoint) ready() bool { return e.app != "" && !e.terminating }

// publish passes a change of the pod on to the count of its app, and later to kube-proxy. The caller holds the world's lock.
// The pods of an instance that has died leave at once, where a real cluster would take most of a minute to notice.
func (w *World) publish(p *pod) {
	var now endpoint
	if p.readyInAPI && p.alive() {
		now = endpoint{app: p.app, terminating: p.stopping}
	}
	was := p.route.published
	if now == was {
		return
	}
	if was.ready() {
		w.countReady(was.app, -1)
	}
	if now.ready() {
		w.countReady(now.app, 1)
	}
	p.route.published = now
	w.lagging = append(w.lagging, endpointChange{p, now, time.Now().Add(EndpointLag)})
	time.AfterFunc(EndpointLag, func() {
		w.locked(w.applyDue)
		w.advertise(p.node)
	})
}

// applyDue applies the changes in the order in which they were made, as kube-proxy
// does, whatever the order in which their timers run. The caller holds the world's lock.
func (w *World) applyDue() {
	for len(w.lagging) > 0 && !w.lagging[0].due.After(time.Now()) {
		w.apply(w.lagging[0].pod, w.lagging[0].to)
		w.lagging = w.lagging[1:]
	}
}

func (w *World) countReady(app string, change int) {
	w.ready[app] += change
	w.Journal.Add(journal.ReadyPods, app, strconv.Itoa(w.ready[app]))
}

// apply changes kube-proxy's rules. The caller holds the world's lock.
func (w *World) apply(p *pod, e endpoint) {
	if app := p.route.applied.app; app != "" {
		w.endpoints[app] = slices.DeleteFunc(w.endpoints[app], func(other *pod) bool { return other == p })
	}
	if e.app != "" {
		w.endpoints[e.app] = append(w.endpoints[e.app], p)
	}
	p.route.applied = e
}

// skipLag gives their traffic at once to the ready pods that match, so that a world is at rest when it has been set up.
func (w *World) skipLag(match func(*pod) bool) {
	nodes := map[*Node]bool{}
	w.locked(func() {
		w.lagging = slices.DeleteFunc(w.lagging, func(c endpointChange) bool {
			if !match(c.pod) || !c.pod.route.published.ready() {
				return false
			}
			w.apply(c.pod, c.to)
			nodes[c.pod.node] = true
			return true
		})
	})
	for n := range nodes {
		w.advertise(n)
	}
}

// backends returns the pods to which kube-proxy sends an app's new connections, on one node or, if that is nil, on all.
// Like the real one, it falls back on terminating pods when none is ready. The caller holds the world's lock.
func (w *World) backends(app string, only *Node) (pods []*pod, ready bool) {
	var terminating []*pod
	for _, p := range w.endpoints[app] {
		switch {
		case only != nil && p.node != only:
		case p.route.applied.terminating:
			terminating = append(terminating, p)
		default:
			pods = append(pods, p)
		}
	}
	if len(pods) == 0 {
		return terminating, false
	}
	return pods, true
}

// Ready counts an app's pods that run, are Ready by the API, and have not been told to stop.
func (w *World) Ready(app string) (n int) {
	w.locked(func() { n = w.ready[app] })
	return n
}
