package apiserver

import (
	"io"
	"net/http"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
)

// Call is a request, in the terms of RBAC.
type Call struct {
	Verb string
	// Resource includes a subresource, as in pods/eviction.
	Resource        string
	Group, Version  string
	Namespace, Name string
	// DryRun means that the server is only asked whether it would accept the call.
	DryRun bool
}

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// Parse describes a request to an API server.
func Parse(r *http.Request) (c Call) {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	next := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	if next() == "apis" {
		c.Group = next()
	}
	c.Version = next()
	if len(parts) > 2 && parts[0] == "namespaces" {
		next()
		c.Namespace = next()
	}
	c.Resource = next()
	c.Name = next()
	if len(parts) > 0 {
		c.Resource += "/" + next()
	}
	c.Verb = verbs[r.Method]
	switch {
	case r.URL.Query().Has("watch"):
		c.Verb = "watch"
	case c.Verb == "get" && c.Name == "":
		c.Verb = "list"
	}
	c.DryRun = r.URL.Query().Has("dryRun") || c.Resource == "pods/eviction" && evictsDry(c, r)
	return c
}

// evictsDry reports whether a client's eviction asks for a dry run in its body, which it leaves unread.
func evictsDry(c Call, r *http.Request) bool {
	if r.GetBody == nil {
		return false
	}
	reader, err := r.GetBody()
	if err != nil {
		return false
	}
	defer reader.Close()
	body, _ := io.ReadAll(reader) // The server says what is wrong with a bad body.
	o, _ := decode(c, body)
	eviction, ok := o.(*policyv1.Eviction)
	return ok && eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0
}

// Writes reports whether the call can change anything.
func (c Call) Writes() bool {
	return !c.DryRun && c.Verb != "get" && c.Verb != "list" && c.Verb != "watch" && c.Resource != reviews
}
