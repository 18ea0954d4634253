package apiserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Date", s.Now().UTC().Format(http.TimeFormat))
	c := Parse(r)
	body, err := io.ReadAll(r.Body)
	if err == nil && c.Resource != reviews {
		err = s.serves(c)
	}
	switch {
	case err != nil:
	case c.Resource == reviews:
		err = s.review(w, c, body)
	case c.Verb == "watch":
		err = s.watch(w, r, c)
	case c.Verb == "list":
		err = s.list(w, r, c)
	default:
		if body, err = s.handle(c, r.Header, body); err == nil {
			_, _ = w.Write(body)
		}
	}
	if err != nil {
		WriteError(w, err)
	}
}

// WriteError answers a request as an API server that fails with err.
func WriteError(w http.ResponseWriter, err error) {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		failure = apierrors.NewBadRequest(err.Error())
	}
	status := failure.Status()
	status.APIVersion = "v1"
	status.Kind = "Status"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status)
}

func (c Call) base() string {
	resource, _, _ := strings.Cut(c.Resource, "/")
	return resource
}

func (c Call) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: c.Group, Resource: c.base()}
}

func (s *Server) serves(c Call) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := kinds[c.base()]; ok || c.base() == "machines" && c.Version == s.machines {
		return nil
	}
	return apierrors.NewNotFound(c.groupResource(), "")
}

func decode(c Call, body []byte) (object, error) {
	if c.base() == "machines" {
		u := &unstructured.Unstructured{}
		return u, u.UnmarshalJSON(body)
	}
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if o, ok := decoded.(object); ok {
		return o, nil
	}
	return nil, errors.Join(errors.New("not an object"), err)
}

func (s *Server) handle(c Call, header http.Header, body []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.reconcile()

	if c.Verb == "create" && c.Name == "" {
		o, err := decode(c, body)
		if err != nil {
			return nil, err
		}
		o.SetNamespace(c.Namespace)
		if _, taken := s.table(c.base()).objects[keyOf(o)]; taken {
			return nil, apierrors.NewAlreadyExists(c.groupResource(), o.GetName())
		}
		if c.DryRun {
			return json.Marshal(o)
		}
		return s.create(c.base(), o).json, nil
	}
	old, ok := s.table(c.base()).objects[c.Namespace+"/"+c.Name]
	if !ok {
		return nil, apierrors.NewNotFound(c.groupResource(), c.Name)
	}
	admit := s.admitter(c, header, old)
	switch c.Verb {
	case "create":
		return []byte(`{"kind":"Status","apiVersion":"v1","status":"Success"}`), s.evict(c, old, body, admit)
	case "delete":
		var options metav1.DeleteOptions
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &options); err != nil {
			return nil, err
		}
		if err := admit(nil); err != nil {
			return nil, err
		}
		return old.json, s.delete(c, old, options)
	case "patch":
		merged, err := patched(old, types.PatchType(header.Get("Content-Type")), body)
		if err != nil {
			return nil, err
		}
		return s.update(c, old, merged, admit)
	case "update":
		return s.update(c, old, body, admit)
	}
	return old.json, nil
}

func patched(old stored, kind types.PatchType, patch []byte) ([]byte, error) {
	if kind == types.StrategicMergePatchType {
		return strategicpatch.StrategicMergePatch(old.json, patch, old.object)
	}
	return jsonpatch.MergePatch(old.json, patch)
}

func (s *Server) update(c Call, old stored, body []byte, admit func(object) error) ([]byte, error) {
	o, err := decode(c, body)
	if err != nil {
		return nil, err
	}
	if v := o.GetResourceVersion(); v != "" && v != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(c.groupResource(), c.Name, errors.New("the object has been modified"))
	}
	if uid := o.GetUID(); uid != "" && uid != old.GetUID() {
		return nil, apierrors.NewConflict(c.groupResource(), c.Name, errors.New("the UID does not match"))
	}
	prepareUpdate(c, old.object, o)
	if err := admit(o); err != nil {
		return nil, err
	}
	if c.DryRun {
		return json.Marshal(o)
	}
	return s.write(c.base(), watch.Modified, o).json, nil
}

func precondition(c Call, old stored, options *metav1.DeleteOptions) error {
	var unmet error
	switch p := options.Preconditions; {
	case p == nil:
		return nil
	case p.UID != nil && *p.UID != old.GetUID():
		unmet = fmt.Errorf("the UID in the precondition (%s) does not match the UID in record (%s). "+
			"The object might have been deleted and then recreated", *p.UID, old.GetUID())
	case p.ResourceVersion != nil && *p.ResourceVersion != old.GetResourceVersion():
		unmet = fmt.Errorf("the ResourceVersion in the precondition (%s) does not match the ResourceVersion in record (%s). "+
			"The object might have been modified", *p.ResourceVersion, old.GetResourceVersion())
	default:
		return nil
	}
	return apierrors.NewConflict(c.groupResource(), c.Name, unmet)
}

func (s *Server) delete(c Call, old stored, options metav1.DeleteOptions) error {
	if err := precondition(c, old, &options); err != nil {
		return err
	}
	if c.DryRun || len(options.DryRun) > 0 {
		return nil
	}
	if pod, ok := old.object.(*corev1.Pod); ok {
		s.deletePod(pod, options.GracePeriodSeconds)
	} else if o, ok := old.DeepCopyObject().(object); ok {
		s.write(c.base(), watch.Deleted, o)
		s.deleteDependents(o)
	}
	return nil
}

func (s *Server) deletePod(pod *corev1.Pod, seconds *int64) {
	grace := int64(corev1.DefaultTerminationGracePeriodSeconds)
	for _, given := range []*int64{pod.Spec.TerminationGracePeriodSeconds, seconds} {
		if given != nil {
			grace = *given
		}
	}
	pod = pod.DeepCopy()
	if pod.Spec.NodeName == "" || finished(pod) {
		grace = 0
	}
	switch {
	case grace == 0 && len(pod.Finalizers) == 0:
		s.write("pods", watch.Deleted, pod)
	case pod.DeletionTimestamp == nil || grace < *pod.DeletionGracePeriodSeconds:
		// As in the real server, a grace period of more than 292 years overflows, and can give a time in the past.
		pod.DeletionTimestamp = new(metav1.NewTime(s.now().Add(time.Duration(grace) * time.Second)))
		pod.DeletionGracePeriodSeconds = &grace
		s.write("pods", watch.Modified, pod)
	}
}
