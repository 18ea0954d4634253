// Package balancer takes departing instances out of classic load balancers and
// target groups, and waits for their connections to drain.
//
// ELB can't say which load balancers have an instance, and an account's controllers
// share a few calls a second. So one Tracker reads each load balancer on behalf of all
// departures, and deregisters them together. Target groups of IP addresses are left
// out: their targets are pods, which have gone by the time that the instance goes.
package balancer

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"golang.org/x/time/rate"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/tags"
)

// The kinds of load balancer, as reports name them.
const (
	Classic     = "classic"
	TargetGroup = "target-group"
)

// NoBalancer is the reason for which the step is skipped when there is nothing to drain.
const NoBalancer = "the instance is in no load balancer"

// errDeleted means that the load balancer no longer exists.
var errDeleted = errors.New("the load balancer has been deleted")

// api is one of ELB's two APIs.
type api interface {
	list(ctx context.Context) ([]info, error)
	tags(ctx context.Context, ids []string) (map[string]tags.Set, error)
	// targets includes those that are draining.
	targets(ctx context.Context, id string) ([]target, error)
	attributes(ctx context.Context, id string) (attributes, error)
	deregister(ctx context.Context, id string, targets []target) error
}

type info struct {
	id, name, kind, vpc string
	// identity distinguishes it from a deleted load balancer that had the same id. It is the key in the cache of tags.
	identity string
}

type attributes struct {
	// delay is how long draining may take. With usesWholeDelay, it never takes less.
	delay          time.Duration
	usesWholeDelay bool
	// drainingOff means that a deregistration cuts the requests in flight.
	drainingOff     bool
	timeoutWhileOff time.Duration
}

type health int

const (
	unhealthy health = iota
	healthy
	// starting has not yet had the time to pass its health checks.
	starting
	// unused gets no traffic, and so has nothing to drain.
	unused
	draining
)

type target struct {
	id   string
	port *int32
	// quicServerID has to be given again to deregister a target that has one.
	quicServerID *string
	health       health
}

// APIs are the clients of both ELB APIs, with their rate limits. They outlive an invocation.
type APIs struct {
	// TagCache, if set, returns the cache for a kind of load balancer.
	TagCache func(kind string) TagCache

	classic      classic
	targetGroups targetGroups
	perSecond    float64
}

func (a APIs) of(kind string) api {
	if kind == Classic {
		return a.classic
	}
	return a.targetGroups
}

// NewAPIs limits each API to perSecond describe calls a second. Bursts and
// deregistrations get the same share of the account's allowance.
func NewAPIs(config aws.Config, perSecond float64) APIs {
	limited := func(share, burstSeconds float64) aws.Config {
		burst := max(1, int(perSecond*share*burstSeconds))
		c := config.Copy()
		c.HTTPClient = limitedClient{config.HTTPClient, rate.NewLimiter(rate.Limit(perSecond*share), burst)}
		return c
	}
	// An account may describe 10 times a second, 40 at once, and deregister 4 times a second, 20 at once.
	return APIs{
		classic:      classic{read: elb.NewFromConfig(limited(1, 4)), write: elb.NewFromConfig(limited(0.4, 5))},
		targetGroups: targetGroups{read: elbv2.NewFromConfig(limited(1, 4)), write: elbv2.NewFromConfig(limited(0.4, 5))},
		perSecond:    perSecond,
	}
}

// limitedClient sits below the SDK's retries, so that they are limited too.
type limitedClient struct {
	next    aws.HTTPClient
	limiter *rate.Limiter
}

func (c limitedClient) Do(req *http.Request) (*http.Response, error) {
	if err := c.limiter.Wait(req.Context()); err != nil {
		return nil, err
	}
	return c.next.Do(req)
}

func orDeleted(err error) error {
	if awserr.Is(err, "LoadBalancerNotFound", "TargetGroupNotFound") {
		return errDeleted
	}
	return err
}
