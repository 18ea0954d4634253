package cloud

import (
	"cmp"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// VPC is where instances and balancers are, unless they say otherwise.
const VPC = "vpc-0a1b2c3d"

// Instance is an EC2 instance in an Auto Scaling group.
type Instance struct {
	ID, Group, DNSName string
	// Address is its private IPv4 address.
	Address string
	// Managed hides it from a DescribeInstances that doesn't ask for managed resources, as with EKS Auto Mode.
	Managed bool
	// Arch is as EC2 names it.
	Arch string
	// Agent is nil if the instance has no SSM agent.
	Agent *Agent

	dead      bool
	lifecycle string
	actions   map[string]*action
	// left is when it last began to leave its group.
	left time.Time
	// destination is where it goes once its hooks are done.
	destination string
	// launching means that those are launch hooks.
	launching bool
	// onAbandon is told of the terminate actions that follow an abandoned launch.
	onAbandon func(Notification)
	// successor, if it has been replaced, says which of its group's launches takes its place.
	successor int
	tags      map[string]string
	// version is that of the launch template.
	version   int
	protected bool
}

// Launch adds an instance that is in service already. ScaleOut goes through the launch hooks.
func (c *Cloud) Launch(i Instance) {
	i.lifecycle = "InService"
	i.actions = map[string]*action{}
	c.do(func() {
		i.version = c.templateVersion
		c.instances[i.ID] = &i
	})
}

// Crash ends an instance as EC2 does, with no regard for hooks.
func (c *Cloud) Crash(id string) { c.do(func() { c.kill(c.instances[id]) }) }

func (c *Cloud) kill(i *Instance) {
	if i.dead {
		return
	}
	i.dead = true
	c.journal.Add(journal.Terminated, i.ID, "")
	for _, b := range c.balancers {
		b.forget(i.ID)
	}
	go c.OnTerminate(i.ID)
}

func (c *Cloud) ec2(r *request) (reply, *Fault) {
	if r.Action == "DescribeLaunchTemplates" {
		return c.describeTemplates()
	}
	if r.Action != "DescribeInstances" || r.form.Get("Filter.1.Name") != "instance-id" {
		return unknown(r)
	}
	type tag struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	}
	type item struct {
		ID    string `xml:"instanceId"`
		State string `xml:"instanceState>name"`
		VPC   string `xml:"vpcId,omitempty"`
		DNS   string `xml:"privateDnsName"`
		IP    string `xml:"privateIpAddress,omitempty"`
		Arch  string `xml:"architecture"`
		Tags  []tag  `xml:"tagSet>item"`
	}
	var out struct {
		Items []item `xml:"reservationSet>item>instancesSet>item"`
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(r.list("Filter.1.Value.%d")))) {
		switch i := c.instances[id]; {
		case i == nil, i.Managed && r.form.Get("IncludeManagedResources") != "true":
		case i.dead:
			out.Items = append(out.Items, item{ID: id, State: "terminated", Arch: cmp.Or(i.Arch, "x86_64")})
		default:
			running := item{ID: id, State: "running", VPC: VPC, DNS: i.DNSName, IP: i.Address, Arch: cmp.Or(i.Arch, "x86_64")}
			for _, t := range xmlTags(i.tags) {
				running.Tags = append(running.Tags, tag(t))
			}
			out.Items = append(out.Items, running)
		}
	}
	return document("DescribeInstancesResponse", out)
}
