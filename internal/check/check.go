// Package check finds what would go wrong in the first scale-in. It runs inside the function, and changes nothing.
//
// It tests a write by a call that is bound to be refused for another reason: a heartbeat with a token that no action has,
// a put with an If-Match that no object meets, an event whose detail is not JSON. That assumes that AWS applies IAM first.
package check

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/clients"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/instance"
	"github.com/offramp/offramp/internal/store"
)

const (
	// patience bounds a call with its retries. A subnet with no route to AWS drops packets, so a call there only times out.
	patience = 10 * time.Second
	// atOnce bounds the concurrent calls of one check, which share the account's rate limits with real departures.
	atOnce = 4
)

// Status is how a check ended.
type Status string

// The statuses. Only Failed means that departures will not work.
const (
	OK       Status = "ok"
	Untested Status = "untested"
	Warning  Status = "warning"
	Failed   Status = "failed"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is empty only if the status is OK.
	Fix string `json:"fix,omitempty"`
}

type checker struct {
	clients.Clients
	store    *store.Store
	settings config.Settings
	region   string
	// groups and instances are read once, for all the checks that need them.
	groups    func() ([]hook.Group, error)
	instances func() ([]instance.Instance, error)
}

// Run runs every check at once, and returns the findings in a fixed order.
func Run(ctx context.Context, settings config.Settings, clients clients.Clients, bucket *store.Store, region string) []Finding {
	c := &checker{Clients: clients, store: bucket, settings: settings, region: region}
	c.groups = begin(func() ([]hook.Group, error) {
		groups, err := briefly(ctx, c.Hooks.Groups)
		return hook.NotIgnored(groups), err
	})
	c.instances = begin(func() ([]instance.Instance, error) { return c.describeInstances(ctx) })

	type namedCheck struct {
		name string
		run  func(context.Context) []Finding
	}
	checks := []namedCheck{
		{"mode", c.mode}, {"hooks", c.hooks}, {"instances", c.ec2}, {"cluster", c.cluster}, {"nodes", c.nodes},
		{"machines", c.machines}, {"balancers", c.balancers}, {"bucket", c.bucket}, {"purge", c.purge},
		{"webhook", c.webhook}, {"bus", c.bus}, {"notifications", c.notifications},
	}
	return each(checks, len(checks), func(check namedCheck) []Finding {
		findings := check.run(ctx)
		for i := range findings {
			findings[i].Check = check.name
		}
		return findings
	})
}

func (c *checker) mode(context.Context) []Finding {
	if c.settings.Mode == config.Act {
		return nil
	}
	return one(Warning, "MODE is "+string(c.settings.Mode)+", so nothing is drained", "Set MODE to act when the trial is over.")
}

// each checks up to limit items at once. A finding that several share is returned once.
func each[T any](items []T, limit int, check func(T) []Finding) (findings []Finding) {
	results := make([][]Finding, len(items))
	var running errgroup.Group
	running.SetLimit(limit)
	for i, item := range items {
		running.Go(func() error {
			results[i] = check(item)
			return nil
		})
	}
	_ = running.Wait() // errors are findings
	for _, f := range slices.Concat(results...) {
		if !slices.Contains(findings, f) {
			findings = append(findings, f)
		}
	}
	return findings
}

// begin starts a read, and returns a function that waits for its result.
func begin[T any](read func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = read()
	}()
	return func() (T, error) {
		<-done
		return value, err
	}
}

func briefly[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return call(ctx)
}

func one(status Status, detail, fix string) []Finding {
	return []Finding{{Status: status, Detail: detail, Fix: fix}}
}

// orOK returns the findings, or an OK with that detail if there are none.
func orOK(findings []Finding, detail string) []Finding {
	if len(findings) > 0 {
		return findings
	}
	return one(OK, detail, "")
}
