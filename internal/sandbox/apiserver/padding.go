package apiserver

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// padding is the bulk of a real pod. All pods share it.
type padding struct {
	labels        map[string]string
	env           []corev1.EnvVar
	lastApplied   string
	managedFields []metav1.ManagedFieldsEntry
}

// PadPods adds so many bytes to each pod that the function lists or watches in protobuf. The stored pods stay small,
// so that many of them cost the server little. Half of the bytes are short strings, which are the slowest to decode.
func (s *Server) PadPods(bytes int) {
	p := &padding{labels: map[string]string{}, lastApplied: strings.Repeat("x", bytes/10)}
	for _, name := range []string{"name", "instance", "version", "component", "part-of", "managed-by"} {
		p.labels["app.kubernetes.io/"+name] = "some-" + name
	}
	for size := 0; size < bytes/2; {
		variable := corev1.EnvVar{Name: fmt.Sprintf("SETTING_NUMBER_%04d", len(p.env)), Value: strings.Repeat("x", 40)}
		p.env = append(p.env, variable)
		size += variable.Size()
	}
	fields := fmt.Appendf(nil, `{"f:%s":{}}`, strings.Repeat("x", bytes*4/10))
	p.managedFields = []metav1.ManagedFieldsEntry{{FieldsV1: &metav1.FieldsV1{Raw: fields}}}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.padding = p
}

// paddingFor returns nil unless the request is the function's, and PadPods has been called.
func (s *Server) paddingFor(r *http.Request) *padding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Header.Get("Authorization") == "" { // the administrator has no credentials
		return nil
	}
	return s.padding
}

// addTo returns a padded copy of a pod, and any other object as it is. It may be called on nil.
func (p *padding) addTo(o object) object {
	pod, isPod := o.(*corev1.Pod)
	if p == nil || !isPod {
		return o
	}
	padded := *pod
	padded.ManagedFields = p.managedFields
	padded.Labels = maps.Clone(p.labels)
	maps.Copy(padded.Labels, pod.Labels)
	padded.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: p.lastApplied}
	maps.Copy(padded.Annotations, pod.Annotations)
	padded.Spec.Containers = slices.Clone(pod.Spec.Containers)
	padded.Spec.Containers[0].Env = p.env
	return &padded
}
