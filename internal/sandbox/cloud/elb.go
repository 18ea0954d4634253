package cloud

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// ARN is the balancer's, whichever its kind.
func (b *Balancer) ARN() string {
	if b.Kind == Classic {
		return arn("elasticloadbalancing", "loadbalancer/"+b.Name)
	}
	return arn("elasticloadbalancing", "targetgroup/"+b.Name+"/0123456789abcdef")
}

// served returns the balancers of the request's API.
func (c *Cloud) served(r *request) []*Balancer {
	return slices.DeleteFunc(slices.Clone(c.balancers), func(b *Balancer) bool { return (b.Kind == Classic) != (r.Service == "elb") })
}

func (c *Cloud) balancer(r *request, id string) (*Balancer, *Fault) {
	for _, b := range c.served(r) {
		if b.Kind == Classic && b.Name == id || b.Kind != Classic && b.ARN() == id {
			return b, nil
		}
	}
	if r.Service == "elb" {
		return nil, invalid("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '"+id+"'")
	}
	return nil, invalid("TargetGroupNotFound", "One or more target groups not found")
}

func (c *Cloud) describeTags(r *request, ids []string) (reply, *Fault) {
	type description struct {
		LoadBalancerName, ResourceArn string
		Tags                          []xmlTag `xml:"Tags>member"`
	}
	var out struct {
		Descriptions []description `xml:"TagDescriptions>member"`
	}
	if len(ids) > 20 {
		return nil, invalid("ValidationError", "Cannot describe more than 20 resources")
	}
	for _, id := range ids {
		b, fault := c.balancer(r, id)
		if fault != nil {
			return nil, fault
		}
		out.Descriptions = append(out.Descriptions, description{b.Name, b.ARN(), xmlTags(b.Tags)})
	}
	return result(r, out)
}

func (c *Cloud) classic(r *request) (reply, *Fault) {
	switch r.Action {
	case "DescribeLoadBalancers":
		return c.describeLoadBalancers(r)
	case "DescribeTags":
		return c.describeTags(r, r.list("LoadBalancerNames.member.%d"))
	}
	b, fault := c.balancer(r, r.form.Get("LoadBalancerName"))
	if fault != nil {
		return nil, fault
	}
	switch r.Action {
	case "DescribeInstanceHealth":
		return describeInstanceHealth(r, b)
	case "DescribeLoadBalancerAttributes":
		return result(r, struct {
			Enabled bool `xml:"LoadBalancerAttributes>ConnectionDraining>Enabled"`
			Timeout int  `xml:"LoadBalancerAttributes>ConnectionDraining>Timeout"`
		}{b.Delay > 0, max(1, int(cmp.Or(b.Delay, b.timeoutWhileOff).Seconds()))})
	case "ModifyLoadBalancerAttributes":
		seconds, _ := strconv.Atoi(r.form.Get("LoadBalancerAttributes.ConnectionDraining.Timeout"))
		if seconds < 1 || seconds > 3600 {
			return nil, invalid("ValidationError", "The connection draining timeout must be between 1 and 3600 seconds")
		}
		b.setDraining(r.form.Get("LoadBalancerAttributes.ConnectionDraining.Enabled") == "true", time.Duration(seconds)*time.Second)
		return result(r, struct{}{})
	case "DeregisterInstancesFromLoadBalancer":
		ids := r.list("Instances.member.%d.InstanceId")
		for _, id := range ids {
			if t := b.find(id, 0); c.quirks.RefusesAbsent && (t == nil || t.state == draining) {
				return nil, invalid("InvalidInstance", "Could not find EC2 instance "+id+".")
			}
		}
		for _, id := range ids {
			if t := b.find(id, 0); t != nil {
				b.deregister(t)
			}
		}
		return result(r, struct{}{})
	}
	return unknown(r)
}

func (c *Cloud) describeLoadBalancers(r *request) (reply, *Fault) {
	type description struct {
		LoadBalancerName string
		VPC              string        `xml:"VPCId"`
		Instances        []xmlInstance `xml:"Instances>member"`
	}
	var out struct {
		Descriptions []description `xml:"LoadBalancerDescriptions>member"`
		NextMarker   string        `xml:",omitempty"`
	}
	for _, b := range c.served(r) {
		d := description{LoadBalancerName: b.Name, VPC: b.VPC}
		for _, t := range b.targets {
			if t.state != draining || c.quirks.ListsDraining {
				d.Instances = append(d.Instances, xmlInstance{ID: t.id})
			}
		}
		out.Descriptions = append(out.Descriptions, d)
	}
	out.Descriptions, out.NextMarker = page(out.Descriptions, r.form.Get("Marker"), r.form.Get("PageSize"), 400)
	return result(r, out)
}

func describeInstanceHealth(r *request, b *Balancer) (reply, *Fault) {
	type health struct {
		ID                 string `xml:"InstanceId"`
		State, Description string
	}
	var out struct {
		States []health `xml:"InstanceStates>member"`
	}
	for _, t := range b.reading() {
		h := health{t.id, "InService", "N/A"}
		switch t.state {
		case healthy:
		case draining:
			h.Description = "Instance deregistration currently in progress."
		case initial:
			h.State = "OutOfService"
			h.Description = "Instance registration is still in progress."
		case unhealthy:
			h.State = "OutOfService"
			h.Description = "Instance has failed at least the UnhealthyThreshold number of health checks consecutively."
		}
		out.States = append(out.States, h)
	}
	return result(r, out)
}

func (c *Cloud) targetGroups(r *request) (reply, *Fault) {
	switch r.Action {
	case "DescribeTargetGroups":
		return c.describeTargetGroups(r)
	case "DescribeTags":
		return c.describeTags(r, r.list("ResourceArns.member.%d"))
	}
	b, fault := c.balancer(r, r.form.Get("TargetGroupArn"))
	if fault != nil {
		return nil, fault
	}
	switch r.Action {
	case "DescribeTargetHealth":
		return describeTargetHealth(r, b)
	case "DescribeTargetGroupAttributes":
		return result(r, struct {
			Attributes []xmlTag `xml:"Attributes>member"`
		}{[]xmlTag{{"stickiness.enabled", "false"}, {"deregistration_delay.timeout_seconds", fmt.Sprint(int(b.Delay.Seconds()))}}})
	case "DeregisterTargets":
		for n, id := range r.list("Targets.member.%d.Id") {
			if r.form.Get(fmt.Sprintf("Targets.member.%d.QuicServerId", n+1)) != b.quicServerID(id) {
				return nil, invalid("ValidationError", "The QUIC server ID of the target '"+id+"' is missing or wrong")
			}
			// A wrong or missing port is no error, and does nothing.
			if port, _ := strconv.Atoi(r.form.Get(fmt.Sprintf("Targets.member.%d.Port", n+1))); port != 0 && b.find(id, port) != nil {
				b.deregister(b.find(id, port))
			}
		}
		return result(r, struct{}{})
	}
	return unknown(r)
}

func (c *Cloud) describeTargetGroups(r *request) (reply, *Fault) {
	type group struct {
		TargetGroupArn, TargetGroupName, TargetType string
		VPC                                         string   `xml:"VpcId"`
		LoadBalancers                               []string `xml:"LoadBalancerArns>member"`
	}
	var out struct {
		Groups     []group `xml:"TargetGroups>member"`
		NextMarker string  `xml:",omitempty"`
	}
	for _, b := range c.served(r) {
		g := group{b.ARN(), b.Name, map[Kind]string{InstanceGroup: "instance", IPGroup: "ip"}[b.Kind], b.VPC, nil}
		if !b.Unused {
			g.LoadBalancers = []string{arn("elasticloadbalancing", "loadbalancer/net/"+b.Name+"/0123456789abcdef")}
		}
		out.Groups = append(out.Groups, g)
	}
	out.Groups, out.NextMarker = page(out.Groups, r.form.Get("Marker"), r.form.Get("PageSize"), 400)
	return result(r, out)
}

func describeTargetHealth(r *request, b *Balancer) (reply, *Fault) {
	type health struct {
		ID    string `xml:"Target>Id"`
		Port  int    `xml:"Target>Port"`
		QUIC  string `xml:"Target>QuicServerId,omitempty"`
		State state  `xml:"TargetHealth>State"`
	}
	var out struct {
		Targets []health `xml:"TargetHealthDescriptions>member"`
	}
	for _, t := range b.reading() {
		out.Targets = append(out.Targets, health{t.id, t.port, b.quicServerID(t.id), t.state})
	}
	return result(r, out)
}

func (b *Balancer) quicServerID(target string) string {
	if !b.QUIC {
		return ""
	}
	return fmt.Sprintf("0x%.8x", sha256.Sum256([]byte(target)))
}
