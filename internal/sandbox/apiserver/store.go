// Package apiserver stands in for a Kubernetes control plane, as far as the
// scenarios need one: objects, watches, evictions, budgets, the workload controllers and a scheduler.
// The same scenarios run on a real control plane, which keeps this one honest.
package apiserver

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

var kinds = map[string]schema.GroupVersionKind{
	"namespaces":             {Version: "v1", Kind: "Namespace"},
	"nodes":                  {Version: "v1", Kind: "Node"},
	"pods":                   {Version: "v1", Kind: "Pod"},
	"services":               {Version: "v1", Kind: "Service"},
	"events":                 {Version: "v1", Kind: "Event"},
	"persistentvolumeclaims": {Version: "v1", Kind: "PersistentVolumeClaim"},
	"deployments":            {Group: "apps", Version: "v1", Kind: "Deployment"},
	"statefulsets":           {Group: "apps", Version: "v1", Kind: "StatefulSet"},
	"daemonsets":             {Group: "apps", Version: "v1", Kind: "DaemonSet"},
	"replicasets":            {Group: "apps", Version: "v1", Kind: "ReplicaSet"},
	"poddisruptionbudgets":   {Group: "policy", Version: "v1", Kind: "PodDisruptionBudget"},
	"volumeattachments":      {Group: "storage.k8s.io", Version: "v1", Kind: "VolumeAttachment"},
}

type object interface {
	runtime.Object
	metav1.Object
}

// stored is one version of an object. It is never edited.
type stored struct {
	object
	json    []byte
	version int
}

type event struct {
	kind watch.EventType
	stored
	// before is the version that it replaces, if any.
	before object
}

// table holds one resource.
type table struct {
	objects map[string]stored
	// onNode has the keys of the pods that each node has or had, so that a list of them stays cheap in a large cluster.
	onNode   map[string]map[string]bool
	history  []event
	watchers map[*watcher]bool
	// queued has the keys of the objects that their controller has to look at.
	queued map[string]bool
}

// Server is a control plane. Its zero value is ready for use.
type Server struct {
	mu      sync.Mutex
	tables  map[string]*table
	version int
	// machines is the version in which Cluster API's Machines are served, if they are.
	machines string
	// changed means that a controller or the scheduler may have work.
	changed bool
	pods    podIndex
	// pending has the keys of pods without a node.
	pending []string
	// denied has the rights that access reviews refuse.
	denied []right
	// admissions review what the function asks for.
	admissions []admission
	// skew is how far the server's clock is ahead.
	skew time.Duration
	// padding is nil unless PadPods has been called.
	padding *padding
}

// SetClockSkew makes every time stamp that the server writes from now on later by d, or earlier if d is negative.
func (s *Server) SetClockSkew(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skew = d
}

// Now is the time by the server's clock.
func (s *Server) Now() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now()
}

func (s *Server) now() time.Time { return time.Now().Add(s.skew) }

// ServeMachines installs Cluster API's Machines, in one version.
func (s *Server) ServeMachines(version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machines = version
}

func (s *Server) table(resource string) *table {
	if s.tables == nil {
		s.tables = map[string]*table{}
		s.pods = newPodIndex()
	}
	if s.tables[resource] == nil {
		s.tables[resource] = &table{
			objects: map[string]stored{}, onNode: map[string]map[string]bool{}, watchers: map[*watcher]bool{}, queued: map[string]bool{},
		}
	}
	return s.tables[resource]
}

func keyOf(o metav1.Object) string { return o.GetNamespace() + "/" + o.GetName() }

// get returns an object, which must not be edited.
func get[T object](s *Server, resource, namespace, name string) (T, bool) {
	o, ok := s.table(resource).objects[namespace+"/"+name].object.(T)
	return o, ok
}

// all returns a resource's objects in a namespace, in order of name. They must not be edited.
func all[T object](s *Server, resource, namespace string) (objects []T) {
	for _, o := range s.table(resource).objects {
		if typed, ok := o.object.(T); ok && o.GetNamespace() == namespace {
			objects = append(objects, typed)
		}
	}
	slices.SortFunc(objects, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return objects
}

func (s *Server) create(resource string, o object) stored {
	if o.GetName() == "" {
		o.SetName(fmt.Sprintf("%s%05d", o.GetGenerateName(), s.version))
	}
	o.SetUID(types.UID(fmt.Sprintf("uid-%d", s.version)))
	o.SetCreationTimestamp(metav1.NewTime(s.now().Truncate(time.Second)))
	o.SetGeneration(1)
	setDefaults(o)
	if resource == "pods" {
		s.pending = append(s.pending, keyOf(o))
	}
	return s.write(resource, watch.Added, o)
}

func (s *Server) write(resource string, kind watch.EventType, o object) stored {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
	if gvk, ok := kinds[resource]; ok {
		o.GetObjectKind().SetGroupVersionKind(gvk)
	}
	encoded, _ := json.Marshal(o) // it was decoded from JSON or protobuf, or built here
	t := s.table(resource)
	e := event{kind, stored{o, encoded, s.version}, t.objects[keyOf(o)].object}
	t.objects[keyOf(o)] = e.stored
	if kind == watch.Deleted {
		delete(t.objects, keyOf(o))
	}
	if pod, ok := e.before.(*corev1.Pod); ok {
		s.pods.remove(pod)
	}
	if pod, ok := o.(*corev1.Pod); ok && kind != watch.Deleted {
		s.pods.add(pod)
		if t.onNode[pod.Spec.NodeName] == nil {
			t.onNode[pod.Spec.NodeName] = map[string]bool{}
		}
		t.onNode[pod.Spec.NodeName][keyOf(o)] = true
	}
	t.history = append(t.history, e)
	for w := range t.watchers {
		w.offer(e)
	}
	s.enqueueAffected(resource, o)
	if e.before != nil {
		s.enqueueAffected(resource, e.before)
	}
	if kind != watch.Modified || o.GetGeneration() != e.before.GetGeneration() {
		s.enqueueSpec(resource, o)
	}
	return e.stored
}
