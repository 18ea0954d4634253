package cloud

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

func (c *Cloud) autoscaling(r *request) (reply, *Fault) {
	if r.Action == "DescribeAutoScalingGroups" {
		return c.describeGroups(r)
	}
	if r.Action == "TerminateInstanceInAutoScalingGroup" {
		return c.terminateInGroup(r)
	}
	g := c.group(r.form.Get("AutoScalingGroupName"))
	if g == nil {
		return nil, invalid("ValidationError", "Group "+r.form.Get("AutoScalingGroupName")+" not found")
	}
	switch r.Action {
	case "DescribeLifecycleHooks":
		return describeHooks(r, g)
	case "DescribeWarmPool":
		return result(r, struct {
			Instances []xmlInstance `xml:"Instances>member"`
		}{c.members(g, true)})
	case "DescribeScalingActivities":
		return c.describeActivities(r, g)
	case "StartInstanceRefresh":
		return c.startRefresh(r, g)
	case "DescribeInstanceRefreshes":
		return c.describeRefreshes(r, g)
	case "PutLifecycleHook":
		return putHook(r, g)
	case "DeleteLifecycleHook":
		return c.deleteHook(r, g)
	case "RecordLifecycleActionHeartbeat", "CompleteLifecycleAction":
		return c.actOn(r, g)
	}
	return unknown(r)
}

type xmlInstance struct {
	ID                   string `xml:"InstanceId"`
	LifecycleState       string
	LaunchTemplate       xmlTemplate
	ProtectedFromScaleIn bool
}

// members returns a group's instances: those of its warm pool, or the others.
func (c *Cloud) members(g *Group, warm bool) (members []xmlInstance) {
	for _, id := range slices.Sorted(maps.Keys(c.instances)) {
		if i := c.instances[id]; i.Group == g.Name && i.lifecycle != "Terminated" && strings.HasPrefix(i.lifecycle, "Warmed:") == warm {
			members = append(members, xmlInstance{id, i.lifecycle, xmlTemplate{templateID, strconv.Itoa(i.version)}, i.protected})
		}
	}
	return members
}

func (c *Cloud) describeGroups(r *request) (reply, *Fault) {
	type process struct{ ProcessName string }
	type group struct {
		AutoScalingGroupName  string
		HealthCheckType       string
		LoadBalancers         []string  `xml:"LoadBalancerNames>member"`
		Suspended             []process `xml:"SuspendedProcesses>member"`
		DesiredCapacity       int
		DesiredCapacityType   string `xml:",omitempty"`
		CapacityRebalance     bool
		LaunchTemplate        xmlTemplate
		WarmPoolConfiguration *struct{ PoolState string }
		OnAbandon             string        `xml:"InstanceLifecyclePolicy>RetentionTriggers>TerminateHookAbandon"`
		Tags                  []xmlTag      `xml:"Tags>member"`
		Instances             []xmlInstance `xml:"Instances>member"`
	}
	var out struct {
		Groups    []group `xml:"AutoScalingGroups>member"`
		NextToken string  `xml:",omitempty"`
	}
	names, keys := r.list("AutoScalingGroupNames.member.%d"), r.list("Filters.member.1.Values.member.%d")
	for _, g := range c.groups {
		tagged := slices.ContainsFunc(keys, func(key string) bool { _, ok := g.Tags[key]; return ok })
		if (names == nil || slices.Contains(names, g.Name)) && (keys == nil || tagged) {
			onAbandon := "terminate"
			if g.Retains {
				onAbandon = "retain"
			}
			described := group{
				AutoScalingGroupName: g.Name, DesiredCapacity: c.desiredCapacity(g), OnAbandon: onAbandon,
				Tags: xmlTags(g.Tags), Instances: c.members(g, false),
				HealthCheckType: cmp.Or(g.HealthCheckType, "EC2"), LoadBalancers: g.LoadBalancers,
				DesiredCapacityType: g.CapacityType, CapacityRebalance: g.Rebalances, LaunchTemplate: xmlTemplate{templateID, "$Latest"},
			}
			for _, name := range g.Suspended {
				described.Suspended = append(described.Suspended, process{name})
			}
			if g.WarmPool {
				described.WarmPoolConfiguration = &struct{ PoolState string }{"Running"}
			}
			out.Groups = append(out.Groups, described)
		}
	}
	out.Groups, out.NextToken = page(out.Groups, r.form.Get("NextToken"), r.form.Get("MaxRecords"), 50)
	return result(r, out)
}

// describeActivities has only the scale-ins that wait on a hook.
func (c *Cloud) describeActivities(r *request, g *Group) (reply, *Fault) {
	type activity struct {
		Description string
		StartTime   time.Time
	}
	var out struct {
		Activities []activity `xml:"Activities>member"`
		NextToken  string     `xml:",omitempty"`
	}
	for _, id := range slices.Sorted(maps.Keys(c.instances)) {
		if i := c.instances[id]; i.Group == g.Name && len(i.actions) > 0 && !i.launching {
			out.Activities = append(out.Activities, activity{"Terminating EC2 instance: " + id, i.left})
		}
	}
	out.Activities, out.NextToken = page(out.Activities, r.form.Get("NextToken"), r.form.Get("MaxRecords"), 100)
	return result(r, out)
}

func describeHooks(r *request, g *Group) (reply, *Fault) {
	type hook struct {
		LifecycleHookName, LifecycleTransition, DefaultResult string
		HeartbeatTimeout, GlobalTimeout                       int
	}
	var out struct {
		Hooks []hook `xml:"LifecycleHooks>member"`
	}
	for _, h := range g.Hooks {
		out.Hooks = append(out.Hooks, hook{h.Name, h.transition(), h.DefaultResult, int(h.Heartbeat.Seconds()), int(h.global().Seconds())})
	}
	return result(r, out)
}

// putHook leaves open actions with the settings that they began with, but see Quirks.HookChangesApply.
func putHook(r *request, g *Group) (reply, *Fault) {
	seconds, err := strconv.Atoi(cmp.Or(r.form.Get("HeartbeatTimeout"), "3600"))
	h := Hook{
		Name:          r.form.Get("LifecycleHookName"),
		Heartbeat:     time.Duration(seconds) * time.Second,
		DefaultResult: cmp.Or(r.form.Get("DefaultResult"), "ABANDON"),
		Launch:        r.form.Get("LifecycleTransition") == Launching,
	}
	switch {
	case err != nil || seconds < 30 || seconds > 7200:
		return nil, invalid("ValidationError", "HeartbeatTimeout must be from 30 to 7200")
	case h.DefaultResult != "CONTINUE" && h.DefaultResult != "ABANDON":
		return nil, invalid("ValidationError", "DefaultResult must be CONTINUE or ABANDON")
	case r.form.Get("LifecycleTransition") != h.transition():
		return nil, invalid("ValidationError", "LifecycleTransition must be "+Launching+" or "+terminating)
	}
	g.Hooks = append(g.hooksExcept(h.Name), h)
	return result(r, struct{}{})
}

// deleteHook releases the instances that wait on a terminate hook, and abandons those that wait on a launch hook.
func (c *Cloud) deleteHook(r *request, g *Group) (reply, *Fault) {
	name := r.form.Get("LifecycleHookName")
	rest := g.hooksExcept(name)
	if len(rest) == len(g.Hooks) {
		return nil, invalid("ValidationError", "No Lifecycle Hook found with name "+name+" for group "+g.Name)
	}
	g.Hooks = rest
	for _, i := range c.instances {
		if a := i.actions[name]; a != nil && i.Group == g.Name {
			outcome := "CONTINUE"
			if a.hook.Launch {
				outcome = "ABANDON"
			}
			c.close(i, a, outcome)
		}
	}
	return result(r, struct{}{})
}

// hooksExcept copies, since whoever put the group may still hold its slice.
func (g *Group) hooksExcept(name string) []Hook {
	return slices.DeleteFunc(slices.Clone(g.Hooks), func(h Hook) bool { return h.Name == name })
}

func (c *Cloud) actOn(r *request, g *Group) (reply, *Fault) {
	token, id, hook := r.form.Get("LifecycleActionToken"), r.form.Get("InstanceId"), r.form.Get("LifecycleHookName")
	if r.form.Has("LifecycleActionToken") && len(token) != 36 {
		return nil, invalid("ValidationError", "Value at 'lifecycleActionToken' failed to satisfy constraint")
	}
	for _, i := range c.instances {
		a := i.actions[hook]
		if a == nil || i.Group != g.Name || token != a.token && (token != "" || id != i.ID) {
			continue
		}
		if r.Action == "CompleteLifecycleAction" {
			kind := journal.Completed
			if a.hook.Launch {
				kind = journal.LaunchCompleted
			}
			c.journal.Add(kind, i.ID, r.form.Get("LifecycleActionResult"))
			c.close(i, a, r.form.Get("LifecycleActionResult"))
		} else {
			c.journal.Add(journal.Heartbeat, i.ID, hook)
			if now := g.hook(hook); now != nil && c.quirks.HookChangesApply {
				a.hook.Heartbeat = now.Heartbeat
			}
			c.restartTimeout(i, a)
		}
		return result(r, struct{}{})
	}
	if token != "" {
		return nil, invalid("ValidationError", "No active Lifecycle Action found with token "+token)
	}
	return nil, invalid("ValidationError", "No active Lifecycle Action found with instance ID "+id)
}
