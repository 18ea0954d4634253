package apiserver

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

func selector(r *http.Request, c Call) (func(object) bool, error) {
	byField, err := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if err != nil {
		return nil, err
	}
	name, byName := byField.RequiresExactMatch("metadata.name")
	node, byNode := byField.RequiresExactMatch("spec.nodeName")
	byLabel, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	return func(o object) bool {
		if pod, ok := o.(*corev1.Pod); ok && byNode && pod.Spec.NodeName != node {
			return false
		}
		if n, ok := o.(*corev1.Node); ok {
			return byField.Matches(nodeFields(n)) && byLabel.Matches(labels.Set(n.Labels))
		}
		inNamespace := c.Namespace == "" || o.GetNamespace() == c.Namespace
		return (!byName || o.GetName() == name) && inNamespace && byLabel.Matches(labels.Set(o.GetLabels()))
	}, err
}

func nodeFields(n *corev1.Node) fields.Set {
	return fields.Set{metav1.ObjectNameField: n.Name, "spec.unschedulable": strconv.FormatBool(n.Spec.Unschedulable)}
}

// matching returns the objects in order of key. A field selector may narrow the search.
func (t *table) matching(fieldSelector string, match func(object) bool) (found []stored) {
	keys := maps.Keys(t.objects)
	if node, ok := strings.CutPrefix(fieldSelector, "spec.nodeName="); ok && !strings.Contains(node, ",") {
		keys = maps.Keys(t.onNode[node])
	}
	for key := range keys {
		if o, ok := t.objects[key]; ok && match(o.object) {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b stored) int { return strings.Compare(keyOf(a), keyOf(b)) })
	return found
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, c Call) error {
	match, err := selector(r, c)
	if err != nil {
		return err
	}
	// Later pages keep the first one's version, so that a watch from it misses nothing.
	version, after, _ := strings.Cut(r.URL.Query().Get("continue"), " ")
	s.mu.Lock()
	found := s.table(c.Resource).matching(r.URL.Query().Get("fieldSelector"), func(o object) bool { return match(o) && keyOf(o) > after })
	version = cmp.Or(version, strconv.Itoa(s.version))
	s.mu.Unlock()

	var next string
	if limit, _ := strconv.Atoi(r.URL.Query().Get("limit")); limit > 0 && len(found) > limit {
		found = found[:limit]
		next = version + " " + keyOf(found[limit-1])
	}
	padding := s.paddingFor(r)
	for i := range found {
		found[i].object = padding.addTo(found[i].object)
	}
	return writeList(w, r, c, found, metav1.ListMeta{ResourceVersion: version, Continue: next})
}

// watcher's queue is guarded by the server's lock.
type watcher struct {
	match func(object) bool
	queue []event
	wake  chan struct{}
}

func (w *watcher) offer(e event) {
	matches := w.match(e.object)
	matched := e.before != nil && w.match(e.before)
	// An object that begins or ceases to match is added or deleted, from what the watcher sees.
	switch {
	case matches && !matched && e.kind == watch.Modified:
		e.kind = watch.Added
	case matches:
	case matched:
		e.kind = watch.Deleted
	default:
		return
	}
	w.queue = append(w.queue, e)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (s *Server) subscribe(resource string, match func(object) bool, version string) (w *watcher, cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w, t := &watcher{match: match, wake: make(chan struct{}, 1)}, s.table(resource)
	if from, err := strconv.Atoi(version); err == nil {
		first, _ := slices.BinarySearchFunc(t.history, from+1, func(e event, v int) int { return e.version - v })
		for _, e := range t.history[first:] {
			w.offer(e)
		}
	} else {
		for _, o := range t.matching("", match) {
			w.offer(event{kind: watch.Added, stored: o})
		}
	}
	t.watchers[w] = true
	return w, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(t.watchers, w)
	}
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, c Call) error {
	match, err := selector(r, c)
	if err != nil {
		return err
	}
	watcher, cancel := s.subscribe(c.Resource, match, r.URL.Query().Get("resourceVersion"))
	defer cancel()
	inProtobuf := answersInProtobuf(w, r, c)
	padding := s.paddingFor(r)
	var timeout <-chan time.Time
	if seconds, err := strconv.Atoi(r.URL.Query().Get("timeoutSeconds")); err == nil {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-watcher.wake:
		case <-timeout:
			return nil
		case <-r.Context().Done():
			return nil
		}
		s.mu.Lock()
		queue := watcher.queue
		watcher.queue = nil
		s.mu.Unlock()
		for _, e := range queue {
			e.object = padding.addTo(e.object)
			writeEvent(w, e, inProtobuf)
		}
	}
}
