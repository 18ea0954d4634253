package event

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/offramp/offramp/internal/hook"
)

const testNotification = "autoscaling:TEST_NOTIFICATION"

var (
	groupName = regexp.MustCompile(`^[^\x00-\x1f]{1,255}$`)
	hookName  = regexp.MustCompile(`^[\w/-]{1,255}$`)
	token     = regexp.MustCompile(`^[\w-]{36}$`)
)

// notification is what Auto Scaling sends: the whole of a bare message, and the detail of an EventBridge event.
type notification struct {
	Time                 string
	Event                string
	LifecycleTransition  string
	LifecycleActionToken string
	LifecycleHookName    string
	AutoScalingGroupName string
	EC2InstanceID        string `json:"EC2InstanceId"`
	Origin               string
	Destination          string
	Action               string
}

func (n notification) message() (Message, error) {
	launching := is(n.LifecycleTransition, hook.Launching)
	switch {
	case is(n.Event, testNotification), is(n.LifecycleTransition, testNotification):
		return Message{Ignored: "a test notification"}, nil
	case launching && n.LifecycleHookName == "":
		return Message{Ignored: "a launch event"}, nil
	case n.LifecycleTransition == "" && n.Event != "":
		// A group's ordinary notifications often share a topic with its hooks.
		return Message{Ignored: fmt.Sprintf("a notification of %.80q", n.Event)}, nil
	case !launching && !is(n.LifecycleTransition, hook.Terminating):
		return Message{}, invalid("LifecycleTransition", n.LifecycleTransition, hook.Terminating)
	}

	sent, err := parseTime(n.Time)
	a := hook.Action{
		Instance: lower(n.EC2InstanceID),
		Group:    strings.TrimSpace(n.AutoScalingGroupName),
		Hook:     strings.TrimSpace(n.LifecycleHookName),
		Token:    lower(n.LifecycleActionToken),
		Began:    sent,
	}
	if a.Token != "" && !token.MatchString(a.Token) {
		return Message{}, invalid("LifecycleActionToken", a.Token, "36 characters long")
	}
	if err := cmp.Or(
		require("EC2InstanceId", a.Instance, hook.InstanceID, "an instance id"),
		require("AutoScalingGroupName", a.Group, groupName, "a group's name"),
		require("LifecycleHookName", a.Hook, hookName, "a hook's name"),
		err,
	); err != nil {
		return Message{}, err
	}
	if launching {
		return Message{Launch: &hook.Launch{Action: a, IntoPool: is(n.Destination, "WarmPool")}}, nil
	}
	a.Pooled = is(n.Origin, "WarmPool")
	a.Returns = is(n.Action, "ReplaceRootVolume") || is(n.Destination, "AutoScalingGroup")
	a.Survives = a.Returns || is(n.Destination, "WarmPool")
	return Message{Action: &a}, nil
}

func require(field, value string, pattern *regexp.Regexp, want string) error {
	if pattern.MatchString(value) {
		return nil
	}
	return invalid(field, value, want)
}

func invalid(field, value, want string) error {
	if value == "" {
		return fmt.Errorf("%s is missing", field)
	}
	return fmt.Errorf("%s: %.60q is not %s", field, value, want)
}
