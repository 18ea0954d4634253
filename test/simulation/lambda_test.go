package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-lambda-go/lambdacontext"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// What Lambda does is in the journal too.
const (
	ticked    journal.Kind = "tick"
	killed    journal.Kind = "invocation killed"
	outOfTime journal.Kind = "invocation out of time"
)

const (
	// killSpacing is the least time between two kills, and between a kill and an outage of Auto Scaling.
	// No design keeps a hook of 180 s alive if three ticks in a row get no heartbeat through.
	killSpacing = 130 * time.Second
	mostKills   = 4
	// closingTime is how long before its timeout an invocation hands over.
	closingTime = 10 * time.Second
)

var errKilled = errors.New("the process has been killed")

// lambda invokes the function asynchronously, as EventBridge does, and kills some invocations.
type lambda struct {
	*simulation
	log sandbox.Log
	// unfinished counts the events that are on their way or being handled.
	unfinished, invocations atomic.Int64

	mu       sync.Mutex
	warm     []*process
	kills    int
	lastKill time.Duration
	// leader has last taken the lease.
	leader  *invocation
	records map[string]recordWrite
}

// process serves one invocation at a time.
type process struct {
	handler *handler.Handler
	current atomic.Pointer[invocation]
}

type invocation struct {
	leadership
	id    string
	event []byte
	ctx   context.Context
	kill  func()
	// fatalCall, if set, is the number of the request at which it is killed, or from which on if a kill is not yet allowed.
	fatalCall int64
	calls     atomic.Int64
}

func (p *process) running() bool { return p.current.Load().ctx.Err() == nil }

// beforeRequest lets no request out once the invocation has ended, so a kill leaves no chance to hand over.
func (l *lambda) beforeRequest(p *process, req *http.Request) error {
	in := p.current.Load()
	if in.fatalCall > 0 && in.calls.Add(1) >= in.fatalCall {
		in.kill()
	}
	if !p.running() {
		return errKilled
	}
	l.judgeFence(in, req)
	return nil
}

func (l *lambda) tick() {
	l.Journal.Add(ticked, "lambda", "")
	l.deliver(0, sandbox.Tick)
}

// deliver invokes the function after a delay, and twice more if it fails.
func (l *lambda) deliver(after time.Duration, event []byte) {
	l.unfinished.Add(1)
	time.AfterFunc(after, func() {
		defer l.unfinished.Add(-1)
		for _, pause := range []time.Duration{time.Minute, 2 * time.Minute, 0} {
			if l.t.Context().Err() != nil || l.invoke(event) == nil {
				return
			}
			time.Sleep(pause)
		}
	})
}

func (l *lambda) invoke(event []byte) error {
	id := fmt.Sprint(l.invocations.Add(1))
	ctx, cancel := context.WithTimeout(lambdacontext.NewContext(l.t.Context(), &lambdacontext.LambdaContext{AwsRequestID: id}), l.plan.Lambda.Timeout)
	defer cancel()
	closing := time.AfterFunc(l.plan.Lambda.Timeout-closingTime-time.Second, func() { l.Journal.Add(outOfTime, "lambda", id) })
	defer closing.Stop()

	in := &invocation{id: id, event: event, ctx: ctx, kill: func() {
		if ctx.Err() == nil && l.mayKill() {
			l.Journal.Add(killed, "lambda", id)
			cancel()
		}
	}}
	context.AfterFunc(ctx, func() { l.noteEnd(in) })
	switch {
	case !l.chance.percent(l.plan.Lambda.KillRate):
	case l.chance.percent(30):
		defer time.AfterFunc(l.chance.seconds(1, 120), in.kill).Stop()
	default:
		in.fatalCall = 1 + int64(l.chance.below(oneOf(l.chance, 15, 60, 60, 150)))
	}
	p, err := l.process()
	if err != nil {
		l.t.Error(err)
		return nil
	}
	p.current.Store(in)
	_, err = p.handler.Handle(ctx, event)
	if ctx.Err() == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.warm = append(l.warm, p)
	}
	return errors.Join(err, ctx.Err())
}

// process returns a process that an earlier invocation has left warm, as Lambda does, or else a new one.
func (l *lambda) process() (*process, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.warm) > 0 {
		p := l.warm[0]
		l.warm = l.warm[1:]
		return p, nil
	}
	p := &process{}
	options := l.HandlerOptions(sandbox.Process{
		Settings: l.environ(), Log: slog.New(slog.NewTextHandler(&l.log, nil)),
		Before: func(req *http.Request) error { return l.beforeRequest(p, req) },
	})
	options.AWS.HTTPClient = bucketWatcher{l, p, options.AWS.HTTPClient}
	options.Metrics = metricLines{l.simulation, p}
	var err error
	p.handler, err = handler.New(l.t.Context(), options)
	return p, err
}

func (l *lambda) mayKill() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	// A kill with nothing under way would only stand in the way of one that matters.
	if now < l.plan.Nodes[0].ScaleIn {
		return false
	}
	if l.kills == mostKills || now-l.lastKill < killSpacing && !l.plan.outlastsCrashes() || l.plan.outages(asgService).touch(span{now - killSpacing, now + killSpacing}) {
		return false
	}
	l.kills, l.lastKill = l.kills+1, now
	return true
}

// outlastsCrashes reports whether every hook of the plan can do without heartbeats while one leader after another is killed.
// An outage of S3 could add a fifth crash to the count, which sets a departure aside.
func (p plan) outlastsCrashes() bool {
	longHook := p.Group.HookTimeout == time.Hour && p.Group.HookChanges == never
	return longHook && p.Spot.Warned == never && p.Launches == nil && p.Notices.Setting == "" && p.outages(s3Service) == nil
}

func (l *lambda) environ() []string {
	environ := slices.Concat(l.plan.Settings.environ(), l.plan.Gates.environ(), l.plan.Notices.environ())
	if l.receiver != nil {
		environ = append(environ, l.receiver.Settings()...)
	}
	if l.plan.Launches != nil {
		environ = append(environ, "LAUNCH_HOOK_NAME="+sandbox.LaunchHook, "LAUNCH_TIMEOUT="+launchTimeout.String())
	}
	return environ
}

func (s settings) environ() []string {
	environ := []string{"ORDER=" + s.Order, "ON_FAILURE=" + s.OnFailure}
	if s.DrainTimeout > 0 {
		environ = append(environ, "DRAIN_TIMEOUT="+s.DrainTimeout.String())
	}
	if s.VolumeTimeout > 0 {
		environ = append(environ, "VOLUME_TIMEOUT="+s.VolumeTimeout.String())
	}
	if s.OneDrain {
		environ = append(environ, "MAX_DRAINS=1")
	}
	if s.NoPurge {
		environ = append(environ, "ROUTE_PURGE_DOCUMENT=")
	}
	return environ
}
