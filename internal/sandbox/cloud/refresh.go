package cloud

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
)

// templateID is that of the one launch template, which every group uses.
const templateID = "lt-0123456789abcdef0"

// RefreshSpec is an instance refresh as it was asked for. The cloud only keeps its status: sandbox.World does the replacing.
type RefreshSpec struct {
	Group string
	// Old are the instances that it has to replace.
	Old []string
	// Batch is how many it may launch beyond the desired capacity.
	Batch                        int
	Warmup                       time.Duration
	SkipMatching, SkipsProtected bool
	Alarms                       []string
}

type refresh struct {
	RefreshSpec
	id, status, reason string
	began              time.Time
	ended              *time.Time
}

type xmlTemplate struct {
	ID      string `xml:"LaunchTemplateId"`
	Version string
}

// PublishTemplate makes a new version of the launch template. Instances that are launched from now on have it.
func (c *Cloud) PublishTemplate() { c.do(func() { c.templateVersion++ }) }

// Protect protects an instance from scale-in.
func (c *Cloud) Protect(id string) { c.do(func() { c.instances[id].protected = true }) }

// BeginRefresh notes that somebody has started an instance refresh.
func (c *Cloud) BeginRefresh(spec RefreshSpec) { c.do(func() { c.beginRefresh(spec) }) }

func (c *Cloud) beginRefresh(spec RefreshSpec) *refresh {
	c.serial++
	id := fmt.Sprintf("00000000-0000-4000-8000-%012d", c.serial)
	r := &refresh{RefreshSpec: spec, id: id, status: "InProgress", began: time.Now().UTC()}
	c.refreshes = slices.Insert(c.refreshes, 0, r)
	return r
}

// EndRefresh gives the group's refresh its last status.
func (c *Cloud) EndRefresh(group, status, reason string) {
	c.do(func() {
		r := c.refreshOf(group)
		r.status = status
		r.reason = reason
		r.ended = new(time.Now().UTC())
	})
}

// refreshOf returns the one that is under way, or nil.
func (c *Cloud) refreshOf(group string) *refresh {
	if i := slices.IndexFunc(c.refreshes, func(r *refresh) bool { return r.Group == group && r.ended == nil }); i >= 0 {
		return c.refreshes[i]
	}
	return nil
}

// startRefresh takes only a refresh that launches before it terminates, within the limits of the API's model.
func (c *Cloud) startRefresh(r *request, g *Group) (reply, *Fault) {
	preference := func(name string) string { return r.form.Get("Preferences." + name) }
	most, _ := strconv.Atoi(preference("MaxHealthyPercentage"))
	warmup, _ := strconv.Atoi(preference("InstanceWarmup"))
	spec := RefreshSpec{
		Group: g.Name, Batch: max(1, c.desiredCapacity(g)*(most-100)/100), Warmup: time.Duration(warmup) * time.Second,
		SkipMatching: preference("SkipMatching") == "true", SkipsProtected: preference("ScaleInProtectedInstances") == "Ignore",
		Alarms: r.list("Preferences.AlarmSpecification.Alarms.member.%d"),
	}
	switch {
	case c.refreshOf(g.Name) != nil:
		return nil, invalid("InstanceRefreshInProgress", "An Instance Refresh is already in progress")
	case most < 100 || most > 200 || len(spec.Alarms) > 10:
		return nil, invalid("ValidationError", "MaxHealthyPercentage must be from 100 to 200, and there may be 10 alarms")
	case preference("MinHealthyPercentage") != "100" || c.OnRefresh == nil:
		return nil, invalid("ValidationError", "the sandbox refreshes only in the scenario roll, and only with a MinHealthyPercentage of 100")
	}
	for _, id := range slices.Sorted(maps.Keys(c.instances)) {
		i := c.instances[id]
		passedOver := spec.SkipMatching && i.version == c.templateVersion || spec.SkipsProtected && i.protected
		if i.Group == g.Name && i.lifecycle == "InService" && !passedOver {
			spec.Old = append(spec.Old, id)
		}
	}
	go c.OnRefresh(spec)
	return result(r, struct {
		ID string `xml:"InstanceRefreshId"`
	}{c.beginRefresh(spec).id})
}

func (c *Cloud) describeRefreshes(r *request, g *Group) (reply, *Fault) {
	type described struct {
		ID                   string `xml:"InstanceRefreshId"`
		Status, StatusReason string
		StartTime            time.Time
		EndTime              *time.Time
		InstancesToUpdate    int
		SkipMatching         bool   `xml:"Preferences>SkipMatching"`
		Protected            string `xml:"Preferences>ScaleInProtectedInstances"`
	}
	var out struct {
		Refreshes []described `xml:"InstanceRefreshes>member"`
		NextToken string      `xml:",omitempty"`
	}
	ids := r.list("InstanceRefreshIds.member.%d")
	for _, f := range c.refreshes {
		if f.Group != g.Name || ids != nil && !slices.Contains(ids, f.id) {
			continue
		}
		left := slices.DeleteFunc(slices.Clone(f.Old), func(id string) bool { return c.instances[id].lifecycle != "InService" })
		d := described{f.id, f.status, f.reason, f.began, f.ended, len(left), f.SkipMatching, "Wait"}
		if f.SkipsProtected {
			d.Protected = "Ignore"
		}
		out.Refreshes = append(out.Refreshes, d)
	}
	out.Refreshes, out.NextToken = page(out.Refreshes, r.form.Get("NextToken"), r.form.Get("MaxRecords"), 50)
	return result(r, out)
}

func (c *Cloud) describeTemplates() (reply, *Fault) {
	return document("DescribeLaunchTemplatesResponse", struct {
		ID      string `xml:"launchTemplates>item>launchTemplateId"`
		Default int    `xml:"launchTemplates>item>defaultVersionNumber"`
		Latest  int    `xml:"launchTemplates>item>latestVersionNumber"`
	}{templateID, 1, c.templateVersion})
}
