package cloud

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// The transitions of a hook.
const (
	Launching   = "autoscaling:EC2_INSTANCE_LAUNCHING"
	terminating = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// Group is an Auto Scaling group.
type Group struct {
	Name  string
	Tags  map[string]string
	Hooks []Hook
	// Retains keeps an instance whose hook is abandoned.
	Retains bool
	// WarmPool takes back the instances that a scale-in removes.
	WarmPool bool
	// HealthCheckType and LoadBalancers are only described. Suspended names its suspended processes.
	HealthCheckType          string
	LoadBalancers, Suspended []string
	// CapacityType and Rebalances are only described too, as its DesiredCapacityType and CapacityRebalance.
	CapacityType string
	Rebalances   bool
}

// Hook is a lifecycle hook.
type Hook struct {
	Name          string
	Heartbeat     time.Duration
	DefaultResult string
	// Global, if set, is the global timeout, in place of the one that AWS derives from Heartbeat.
	Global time.Duration
	// Launch makes it a launch hook. Otherwise it is a terminate hook.
	Launch bool
}

func (h Hook) transition() string {
	if h.Launch {
		return Launching
	}
	return terminating
}

func (h Hook) global() time.Duration { return cmp.Or(h.Global, min(48*time.Hour, 100*h.Heartbeat)) }

// Notification is what Auto Scaling tells a hook's target.
type Notification struct {
	Time                 time.Time `json:",omitzero"`
	LifecycleActionToken string
	AutoScalingGroupName string
	LifecycleHookName    string
	EC2InstanceID        string `json:"EC2InstanceId"`
	LifecycleTransition  string
	Origin, Destination  string
	Action               string `json:",omitempty"`
}

type action struct {
	token   string
	hook    Hook
	ends    time.Time
	timeout *time.Timer
}

// PutGroup adds a group, or replaces that of the same name.
func (c *Cloud) PutGroup(g Group) {
	c.do(func() {
		c.groups = append(slices.DeleteFunc(c.groups, func(old *Group) bool { return old.Name == g.Name }), &g)
	})
}

func (c *Cloud) group(name string) *Group {
	if i := slices.IndexFunc(c.groups, func(g *Group) bool { return g.Name == name }); i >= 0 {
		return c.groups[i]
	}
	return nil
}

func (g *Group) hook(name string) *Hook {
	if i := slices.IndexFunc(g.Hooks, func(h Hook) bool { return h.Name == name }); i >= 0 {
		return &g.Hooks[i]
	}
	return nil
}

// SetHookTimeout changes a hook's heartbeat timeout, as an administrator would.
func (c *Cloud) SetHookTimeout(group, hook string, heartbeat time.Duration) {
	c.do(func() {
		g := c.group(group)
		g.Hooks = slices.Clone(g.Hooks) // whoever put the group may still hold its slice
		g.hook(hook).Heartbeat = heartbeat
	})
}

// ScaleIn removes an instance from its group, and returns a notification for each
// hook that now holds it. The first has the given token, if there is one.
func (c *Cloud) ScaleIn(id, token string) (notifications []Notification) {
	c.do(func() {
		i := c.instances[id]
		g, origin := c.group(i.Group), "AutoScalingGroup"
		switch {
		case i.lifecycle == "Warmed:Running":
			origin = "WarmPool"
			i.destination = "EC2"
			i.lifecycle = "Warmed:Terminating:Wait"
		case g.WarmPool && !i.dead:
			i.destination = "WarmPool"
			i.lifecycle = "Warmed:Pending:Wait"
		default:
			i.destination = "EC2"
			i.lifecycle = "Terminating:Wait"
		}
		notifications = c.begin(i, token, Notification{Origin: origin})
	})
	return notifications
}

// ReplaceRootVolume is ScaleIn for an instance refresh that keeps the instance. PutInService ends it.
func (c *Cloud) ReplaceRootVolume(id, token string) (notifications []Notification) {
	c.do(func() {
		i := c.instances[id]
		i.destination = "AutoScalingGroup"
		i.lifecycle = "ReplacingRootVolume:Wait"
		notifications = c.begin(i, token, Notification{Origin: "AutoScalingGroup", Action: "ReplaceRootVolume"})
	})
	return notifications
}

// begin starts an instance's way out of its group, and gives up its launch if that is not over.
func (c *Cloud) begin(i *Instance, token string, n Notification) []Notification {
	c.journal.Add(journal.ScaledIn, i.ID, "")
	i.left = time.Now().UTC()
	if i.launching {
		i.launching = false
		clear(i.actions)
	}
	return c.open(i, token, n)
}

// open opens an action on each of the group's hooks for the instance's transition, and fills in a copy of n for each.
func (c *Cloud) open(i *Instance, token string, n Notification) (notifications []Notification) {
	n.Time = time.Now().UTC()
	n.AutoScalingGroupName = i.Group
	n.EC2InstanceID = i.ID
	n.Destination = i.destination
	for _, h := range c.group(i.Group).Hooks {
		if h.Launch != i.launching {
			continue
		}
		c.serial++
		if len(notifications) > 0 || token == "" {
			token = fmt.Sprintf("00000000-0000-4000-8000-%012d", c.serial)
		}
		a := &action{token: token, hook: h, ends: time.Now().Add(h.global())}
		i.actions[h.Name] = a
		c.restartTimeout(i, a)
		n.LifecycleActionToken = token
		n.LifecycleHookName = h.Name
		n.LifecycleTransition = h.transition()
		notifications = append(notifications, n)
	}
	c.proceed(i)
	return notifications
}

// State returns an instance's lifecycle state.
func (c *Cloud) State(id string) (state string) {
	c.do(func() { state = c.instances[id].lifecycle })
	return state
}

// PutInService brings an instance back from its warm pool, or from any other state.
func (c *Cloud) PutInService(id string) {
	c.do(func() {
		c.journal.Add(journal.InService, id, "")
		c.instances[id].lifecycle = "InService"
		c.instances[id].actions = map[string]*action{}
	})
}

// CompleteAs ends an instance's action on a hook, as that hook's owner would.
func (c *Cloud) CompleteAs(id, hook string) { c.CloseAction(id, hook, "CONTINUE") }

// CloseAction ends an instance's action on a hook with CONTINUE or ABANDON, as somebody
// other than offramp would. It does nothing if the action is not open.
func (c *Cloud) CloseAction(id, hook, result string) {
	c.do(func() {
		i := c.instances[id]
		if a := i.actions[hook]; a != nil {
			c.journal.Add(journal.Closed, id, result)
			c.close(i, a, result)
		}
	})
}

func (c *Cloud) restartTimeout(i *Instance, a *action) {
	if a.timeout != nil {
		a.timeout.Stop()
	}
	a.timeout = c.after(min(a.hook.Heartbeat, time.Until(a.ends)), func() {
		if i.actions[a.hook.Name] == a {
			c.journal.Add(journal.Expired, i.ID, a.hook.Name)
			c.close(i, a, a.hook.DefaultResult)
		}
	})
}

func (c *Cloud) close(i *Instance, a *action, result string) {
	a.timeout.Stop()
	delete(i.actions, a.hook.Name)
	if result != "CONTINUE" {
		clear(i.actions)
		if i.launching {
			c.abandonLaunch(i)
			return
		}
		if c.group(i.Group).Retains {
			i.lifecycle = "Terminating:Retained"
			return
		}
	}
	c.proceed(i)
}

func (c *Cloud) proceed(i *Instance) {
	switch {
	case len(i.actions) > 0:
	case i.launching:
		c.endLaunch(i)
	case i.destination == "WarmPool":
		i.lifecycle = "Warmed:Running"
	case i.destination == "AutoScalingGroup":
		i.lifecycle = "ReplacingRootVolume"
	default:
		i.lifecycle = "Terminated"
		c.kill(i)
	}
}
