package cloud

import "github.com/offramp/offramp/internal/sandbox/journal"

// ScaleOutOptions describe a launch.
type ScaleOutOptions struct {
	// IntoPool launches the instance into its group's warm pool.
	IntoPool bool
	// OnAbandon, if set, gets the notifications of the terminate hooks that follow an abandoned launch, each on its own goroutine.
	OnAbandon func(Notification)
}

// ScaleOut adds an instance to its group, and returns a notification for each launch hook that now holds it.
func (c *Cloud) ScaleOut(i Instance, o ScaleOutOptions) (notifications []Notification) {
	i.actions = map[string]*action{}
	i.onAbandon = o.OnAbandon
	c.do(func() {
		i.version = c.templateVersion
		c.instances[i.ID] = &i
		notifications = c.beginLaunch(&i, "EC2", o.IntoPool)
	})
	return notifications
}

// LeavePool is ScaleOut for an instance that is in a warm pool.
func (c *Cloud) LeavePool(id string) (notifications []Notification) {
	c.do(func() { notifications = c.beginLaunch(c.instances[id], "WarmPool", false) })
	return notifications
}

func (c *Cloud) beginLaunch(i *Instance, origin string, intoPool bool) []Notification {
	c.journal.Add(journal.ScaledOut, i.ID, "")
	i.launching = true
	i.destination = "AutoScalingGroup"
	i.lifecycle = "Pending:Wait"
	if intoPool {
		i.destination = "WarmPool"
		i.lifecycle = "Warmed:Pending:Wait"
	}
	return c.open(i, "", Notification{Origin: origin})
}

func (c *Cloud) endLaunch(i *Instance) {
	i.launching = false
	i.lifecycle = "InService"
	if i.destination == "WarmPool" {
		i.lifecycle = "Warmed:Running"
	}
	c.journal.Add(journal.Launched, i.ID, i.lifecycle)
}

// abandonLaunch terminates the instance. AWS doesn't say whether its terminate hooks run then. Here they do, which asks more of their owners.
func (c *Cloud) abandonLaunch(i *Instance) {
	origin := i.destination
	i.destination = "EC2"
	i.lifecycle = "Terminating:Wait"
	if origin == "WarmPool" {
		i.lifecycle = "Warmed:Terminating:Wait"
	}
	for _, n := range c.begin(i, "", Notification{Origin: origin}) {
		if i.onAbandon != nil {
			go i.onAbandon(n)
		}
	}
}
