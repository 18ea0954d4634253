package apiserver

import (
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
)

const reviews = "selfsubjectaccessreviews"

type right struct{ verb, resource string }

// Deny makes access reviews refuse a right, such as create on pods/eviction. The requests themselves are still served.
func (s *Server) Deny(verb, resource string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = append(s.denied, right{verb, resource})
}

func (s *Server) review(w io.Writer, c Call, body []byte) error {
	o, err := decode(c, body)
	review, ok := o.(*authorizationv1.SelfSubjectAccessReview)
	if !ok || review.Spec.ResourceAttributes == nil {
		return errors.Join(errors.New("not a review of a right to a resource"), err)
	}
	asked := review.Spec.ResourceAttributes
	s.mu.Lock()
	review.Status.Allowed = !slices.Contains(s.denied, right{asked.Verb, path.Join(asked.Resource, asked.Subresource)})
	s.mu.Unlock()
	review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
	return json.NewEncoder(w).Encode(review)
}
