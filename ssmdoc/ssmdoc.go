// Package ssmdoc holds the SSM document that runs route-purge on a node.
//
// document.yaml is the source. A deploy fixes in it which program may run: hack/pin-document
// does that for template.yaml, and the Terraform module does it in its own copy.
//
// A deploy must replace the document, and never add a version. IAM can't limit SendCommand
// to one version, so each older version would still run the program that it names.
package ssmdoc

import (
	_ "embed"
	"strconv"
	"strings"
	"time"
)

// Content is the document in YAML, before it is pinned.
//
//go:embed document.yaml
var Content string

// Pinned returns the document as a deploy makes it. It runs the program at path,
// or, if that is empty, a download that has one of the SHA-256 digests.
func Pinned(path string, digests ...string) string {
	return strings.NewReplacer("@PATH@", path, "@DIGESTS@", strings.Join(digests, " ")).Replace(Content)
}

// Parameters are all that the document's caller can choose.
type Parameters struct {
	// URL is empty if the nodes have route-purge already.
	URL       string
	PauseBird bool
	Timeout   time.Duration
}

// Values returns the parameters in the form that SendCommand takes.
func (p Parameters) Values() map[string][]string {
	values := map[string][]string{
		"PauseBird": {strconv.FormatBool(p.PauseBird)},
		// The agent takes less than 5 seconds to mean an hour.
		"TimeoutSeconds": {strconv.Itoa(max(5, int(p.Timeout.Seconds())))},
	}
	if p.URL != "" {
		values["Url"] = []string{p.URL}
	}
	return values
}
