package apiserver

import (
	"net/http"
	"strings"
)

// Call is a request, in the terms of RBAC.
type Call struct {
	Verb string
	// Resource includes a subresource, as in pods/eviction.
	Resource        string
	Group, Version  string
	Namespace, Name string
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
	if c.Version = next(); len(parts) > 2 && parts[0] == "namespaces" {
		_, c.Namespace = next(), next()
	}
	if c.Resource, c.Name = next(), next(); len(parts) > 0 {
		c.Resource += "/" + next()
	}
	c.Verb = map[string]string{
		http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[r.Method]
	switch {
	case r.URL.Query().Has("watch"):
		c.Verb = "watch"
	case c.Verb == "get" && c.Name == "":
		c.Verb = "list"
	}
	return c
}

// Writes reports whether the call can change anything.
func (c Call) Writes() bool {
	return c.Verb != "get" && c.Verb != "list" && c.Verb != "watch" && c.Resource != reviews
}
