package event

import (
	"encoding/json"
	"errors"
	"strings"
)

// The commands of a Request.
const (
	Check = "check"
	Plan  = "plan"
	// PlanGroup asks what an instance refresh of a group would do.
	PlanGroup = "plan-group"
	// Resolve asks which of the cluster's instances an id or a Node's name stands for.
	Resolve = "resolve"
	// Digests asks for the SHA-256 of each route-purge in the function's package. The Terraform module puts them in the SSM document.
	Digests = "digests"
)

// Request is an operator's question to the function. None changes anything.
type Request struct {
	Command string `json:"command"`
	// Target is the instance, Node or group to plan for, or to resolve.
	Target string `json:"target,omitempty"`
	// OnlyOutdated and Batch, a percentage, are the refresh's options.
	OnlyOutdated bool `json:"only_outdated,omitempty"`
	Batch        int  `json:"batch,omitempty"`
}

// Payload is the request as an event.
func (r Request) Payload() []byte {
	payload, _ := json.Marshal(map[string]Request{"offramp": r}) // these fields can't fail
	return payload
}

func (r Request) message() (Message, error) {
	r.Command = strings.ToLower(strings.TrimSpace(r.Command))
	r.Target = strings.TrimSpace(r.Target)
	switch r.Command {
	case Check, Digests:
	case Plan, PlanGroup, Resolve:
		if r.Target == "" {
			return Message{}, errors.New("offramp.target is missing")
		}
	default:
		return Message{}, invalid("offramp.command", r.Command, "check, plan, plan-group, resolve or digests")
	}
	return Message{Request: &r}, nil
}
