package event

import (
	"cmp"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/hook"
)

// spotNotice is how long before an interruption EC2 warns of it, for Spot and for an interruptible capacity reservation.
const spotNotice = 2 * time.Minute

// interruption is the detail of a warning, or of a rebalance recommendation.
type interruption struct {
	Instance string `json:"instance-id"`
	Action   string `json:"instance-action"`
	// At is only in a capacity reservation's warning.
	At string `json:"instance-termination-time"`
}

func (e envelope) interruption() (i interruption, sent time.Time, err error) {
	if sent, err = e.sentOrNow(); err != nil {
		return i, sent, err
	}
	err = unmarshal(e.Detail, &i)
	i.Instance = lower(i.Instance)
	if err := cmp.Or(err, require("instance-id", i.Instance, hook.InstanceID, "an instance id")); err != nil {
		return i, sent, fmt.Errorf("detail: %w", err)
	}
	return i, sent, nil
}

func (e envelope) spot() (Message, error) {
	i, sent, err := e.interruption()
	if err != nil {
		return Message{}, err
	}
	a := hook.Action{Instance: i.Instance, Interrupted: sent.Add(spotNotice), Survives: is(i.Action, "stop") || is(i.Action, "hibernate")}
	// A time that can't be read is no reason to drop the warning.
	if at, _ := parseTime(i.At); at.After(sent) && at.Before(a.Interrupted) {
		a.Interrupted = at
	}
	return Message{Action: &a}, nil
}
