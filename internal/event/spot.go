package event

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/hook"
)

// spotNotice is how long before an interruption EC2 warns of it.
const spotNotice = 2 * time.Minute

type interruption struct {
	Instance string `json:"instance-id"`
	Action   string `json:"instance-action"`
}

func (e envelope) spot() (Message, error) {
	if e.Detail == nil {
		return Message{}, errors.New("detail is missing")
	}
	sent, err := e.sent()
	if err != nil {
		return Message{}, err
	}
	if sent.IsZero() || sent.After(time.Now()) {
		sent = time.Now().UTC()
	}
	var i interruption
	err = unmarshal(e.Detail, &i)
	id := strings.ToLower(strings.TrimSpace(i.Instance))
	if err := cmp.Or(err, require("instance-id", id, hook.InstanceID, "an instance id")); err != nil {
		return Message{}, fmt.Errorf("detail: %w", err)
	}
	survives := is(i.Action, "stop") || is(i.Action, "hibernate")
	return Message{Action: &hook.Action{Instance: id, Interrupted: sent.Add(spotNotice), Survives: survives}}, nil
}
