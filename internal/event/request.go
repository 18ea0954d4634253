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
)

// Request is an operator's question to the function. None changes anything.
type Request struct {
	Command string `json:"command"`
	// Target is the instance or Node to plan for.
	Target string `json:"target,omitempty"`
}

// Payload is the request as an event.
func (r Request) Payload() []byte {
	payload, _ := json.Marshal(map[string]Request{"offramp": r}) // strings alone can't fail
	return payload
}

func (r Request) message() (Message, error) {
	r.Command, r.Target = strings.ToLower(strings.TrimSpace(r.Command)), strings.TrimSpace(r.Target)
	switch {
	case r.Command != Check && r.Command != Plan:
		return Message{}, invalid("offramp.command", r.Command, "check or plan")
	case r.Command == Plan && r.Target == "":
		return Message{}, errors.New("offramp.target is missing")
	}
	return Message{Request: &r}, nil
}
