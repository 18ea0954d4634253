// Package cloud stands in for AWS. It speaks the real wire protocols to the real
// SDK, and keeps the awkward parts of each service's behaviour.
package cloud

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/ssmdoc"
)

// The sandbox's account, and the static credentials that it hands out.
const (
	Region    = "us-east-1"
	Account   = "123456789012"
	AccessKey = "SANDBOX"
	SecretKey = "sandbox"
	Role      = "arn:aws:sts::" + Account + ":assumed-role/offramp/function"
)

// Call is one request. Service is as the SDK's packages name it.
type Call struct {
	At              time.Time
	Service, Action string
	// Instance is its parameter InstanceId, if it has one.
	Instance string
	// Targets are the ids that a call to Elastic Load Balancing names.
	Targets []string
	// Throttled means that it was over the account's rate limit.
	Throttled bool
}

// Writes reports whether the call can change anything.
func (c Call) Writes() bool {
	return !slices.ContainsFunc([]string{"Describe", "Get", "List", "Head", "Assume"}, func(verb string) bool {
		return strings.HasPrefix(c.Action, verb)
	})
}

// Fault is an error reply.
type Fault struct {
	Status        int
	Code, Message string
	// AfterEffect lets the call take effect first, as when a reply is lost.
	AfterEffect bool
}

func invalid(code, message string) *Fault {
	return &Fault{Status: http.StatusBadRequest, Code: code, Message: message}
}

// Quirks choose between behaviours that AWS does not document.
type Quirks struct {
	// ListsDraining makes DescribeLoadBalancers list an instance that is draining.
	ListsDraining bool
	// RefusesAbsent makes deregistering an instance that has left a classic balancer an error.
	RefusesAbsent bool
	// HookChangesApply makes an open action take its hook's new heartbeat timeout at its next heartbeat.
	HookChangesApply bool
}

// Cloud is one account in one region.
type Cloud struct {
	ctx     context.Context
	journal *journal.Journal
	// OnTerminate is called, on its own goroutine, when an instance dies.
	OnTerminate func(instance string)
	// OnRefresh is called, on its own goroutine, when an instance refresh is started.
	OnRefresh func(RefreshSpec)
	// OnReplace is called, on its own goroutine, for each hook of an instance that is to be replaced.
	OnReplace func(Notification)

	mu         sync.Mutex
	intercepts []func(Call) *Fault
	calls      []Call
	limits     map[string]*rate.Limiter
	quirks     Quirks
	serial     int

	groups    []*Group
	instances map[string]*Instance
	balancers []*Balancer
	objects   map[string]object
	commands  map[string]*invocation
	document  string
	secrets   map[string]string
	clusters  map[string]eksCluster
	events    eventBridge
	stack     Stack
	role      role
	// refreshes has the latest first.
	refreshes       []*refresh
	templateVersion int
}

// New returns an empty account, whose clocks run until ctx ends.
func New(ctx context.Context, j *journal.Journal) *Cloud {
	return &Cloud{
		ctx: ctx, journal: j, OnTerminate: func(string) {}, OnReplace: func(Notification) {}, templateVersion: 1,
		limits: map[string]*rate.Limiter{
			"elb read": rate.NewLimiter(10, 40), "elb write": rate.NewLimiter(4, 20),
			"elbv2 read": rate.NewLimiter(10, 40), "elbv2 write": rate.NewLimiter(4, 20),
			"ec2 read": rate.NewLimiter(20, 100),
		},
		instances: map[string]*Instance{}, objects: map[string]object{}, commands: map[string]*invocation{},
		document: ssmdoc.Pinned(""), secrets: map[string]string{}, clusters: map[string]eksCluster{},
		role: role{sessions: map[string]*iam.Policy{}, used: map[string]bool{}},
	}
}

// Intercept lets f answer calls with a fault. It may be called concurrently.
func (c *Cloud) Intercept(f func(Call) *Fault) {
	c.do(func() { c.intercepts = append(c.intercepts, f) })
}

// SetQuirks chooses the undocumented behaviours.
func (c *Cloud) SetQuirks(q Quirks) { c.do(func() { c.quirks = q }) }

// LimitAutoScaling throttles the calls to Auto Scaling, reads and writes together, that exceed a rate.
func (c *Cloud) LimitAutoScaling(perSecond float64, burst int) {
	limit := rate.NewLimiter(rate.Limit(perSecond), burst)
	c.do(func() { c.limits["autoscaling read"], c.limits["autoscaling write"] = limit, limit })
}

// Calls returns the calls so far that match.
func (c *Cloud) Calls(match func(Call) bool) (calls []Call) {
	c.do(func() {
		for _, call := range c.calls {
			if match(call) {
				calls = append(calls, call)
			}
		}
	})
	return calls
}

func (c *Cloud) do(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// after runs f under the lock when d has passed, unless the cloud has been closed.
func (c *Cloud) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		if c.ctx.Err() == nil {
			c.do(f)
		}
	})
}

// ServeHTTP serves every service on one endpoint.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r, err := parse(req)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fault := c.admit(r.Call)
	var result reply
	if fault == nil || fault.AfterEffect {
		c.do(func() {
			var own *Fault
			result, own = c.route(r)
			if fault == nil {
				fault = own
			}
		})
	}
	if fault != nil {
		r.fail(w, fault)
		return
	}
	result(w)
}

func (c *Cloud) admit(call Call) *Fault {
	bucket := call.Service + " read"
	if call.Writes() {
		bucket = call.Service + " write"
	}
	var intercepts []func(Call) *Fault
	c.do(func() {
		call.Throttled = c.limits[bucket] != nil && !c.limits[bucket].Allow()
		c.calls = append(c.calls, call)
		intercepts = c.intercepts
	})
	if call.Throttled {
		return Throttle(call)
	}
	for _, intercept := range intercepts {
		if fault := intercept(call); fault != nil {
			return fault
		}
	}
	return nil
}

// Throttle returns the reply with which the call's service throttles.
func Throttle(call Call) *Fault {
	switch call.Service {
	case "ec2":
		return &Fault{Status: http.StatusServiceUnavailable, Code: "RequestLimitExceeded", Message: "Request limit exceeded."}
	case "s3":
		return &Fault{Status: http.StatusServiceUnavailable, Code: "SlowDown", Message: "Please reduce your request rate."}
	}
	return invalid("ThrottlingException", "Rate exceeded")
}

func (c *Cloud) route(r *request) (reply, *Fault) {
	if fault := c.authorize(r); fault != nil {
		return nil, fault
	}
	switch r.Service {
	case "autoscaling":
		return c.autoscaling(r)
	case "ec2":
		return c.ec2(r)
	case "elb":
		return c.classic(r)
	case "elbv2":
		return c.targetGroups(r)
	case "s3":
		return c.s3(r)
	case "ssm":
		return c.ssm(r)
	case "events":
		return c.putEvents(r)
	case "cloudformation", "lambda":
		return c.deployment(r)
	case "sts":
		if r.Action == "AssumeRole" {
			return assumeRole(r)
		}
	}
	return c.access(r)
}

func unknown(r *request) (reply, *Fault) {
	return nil, invalid("InvalidAction", "the sandbox does not serve "+r.Service+":"+r.Action)
}
