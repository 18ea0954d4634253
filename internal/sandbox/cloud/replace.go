package cloud

import (
	"strings"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// terminateInGroup begins an instance's departure. Its group is short until another instance has been launched in it.
func (c *Cloud) terminateInGroup(r *request) (reply, *Fault) {
	i := c.instances[r.form.Get("InstanceId")]
	if i == nil || c.group(i.Group) == nil || i.lifecycle == "Terminated" {
		return nil, invalid("ValidationError", "Instance Id not found - No managed instance found for instance ID: "+r.form.Get("InstanceId"))
	}
	c.journal.Add(journal.Replaced, i.ID, "ShouldDecrementDesiredCapacity="+r.form.Get("ShouldDecrementDesiredCapacity"))
	if i.lifecycle == "InService" {
		ever, wanted := c.launches(i.Group)
		i.destination = "EC2"
		i.lifecycle = "Terminating:Wait"
		i.successor = max(ever, wanted) + 1
		for _, n := range c.begin(i, "", Notification{Origin: "AutoScalingGroup"}) {
			go c.OnReplace(n)
		}
	}
	return result(r, struct{}{})
}

// launches returns how many instances the group has ever launched, and how many launches it takes to replace all that were terminated.
func (c *Cloud) launches(group string) (ever, wanted int) {
	for _, i := range c.instances {
		if i.Group == group {
			ever++
			wanted = max(wanted, i.successor)
		}
	}
	return ever, wanted
}

func (c *Cloud) desiredCapacity(g *Group) int {
	ever, wanted := c.launches(g.Name)
	desired := max(0, wanted-ever)
	for _, i := range c.instances {
		if i.Group == g.Name && (i.lifecycle == "InService" || strings.HasPrefix(i.lifecycle, "Pending")) {
			desired++
		}
	}
	return desired
}

// TagInstance sets an instance's tags.
func (c *Cloud) TagInstance(id string, tags map[string]string) {
	c.do(func() { c.instances[id].tags = tags })
}
