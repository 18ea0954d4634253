package simulation

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

// killSpacing is the least time between two kills. No design keeps a hook of 180 s
// alive if three ticks in a row die before their first call.
const killSpacing = 100 * time.Second

var errKilled = errors.New("the process has been killed")

// outage returns whether a service is down now. In half of all runs it is, once, for up to five minutes.
func (s *simulation) outage(onStart func()) func() bool {
	if s.plan.percent(50) {
		return func() bool { return false }
	}
	from := time.Now().Add(s.plan.seconds(0, 300))
	to := from.Add(s.plan.seconds(10, 300))
	time.AfterFunc(time.Until(from), onStart)
	return func() bool { return !time.Now().Before(from) && time.Now().Before(to) }
}

func (s *simulation) injectFaults() {
	rate := []int{0, 5, 15, 25}[s.plan.below(4)]
	s3Down, apiDown := s.outage(func() {}), s.outage(s.BreakWatches)

	s.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		broken := &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure", Message: "simulated"}
		switch {
		case c.Service == "s3" && s3Down():
			return broken
		case !s.noise.percent(rate):
			return nil
		case s.noise.percent(40):
			return cloud.Throttle(c)
		}
		broken.AfterEffect = s.noise.percent(50)
		return broken
	})
	s.InterceptKube(func(apiserver.Call) error {
		switch {
		case apiDown():
			return errors.New("connection refused")
		case !s.noise.percent(rate):
			return nil
		case s.noise.percent(50):
			return apierrors.NewTooManyRequests("simulated", 1)
		}
		return apierrors.NewServiceUnavailable("simulated")
	})
}

// lambda invokes the function asynchronously, as EventBridge does, and kills some invocations.
type lambda struct {
	s        *simulation
	settings []string
	timeout  time.Duration
	killRate int
	log      sandbox.Log

	mu       sync.Mutex
	lastKill time.Time
}

func newLambda(s *simulation) *lambda {
	return &lambda{
		s: s, killRate: []int{0, 40, 90}[s.plan.below(3)],
		// A short timeout makes for more hand-overs.
		timeout: []time.Duration{15 * time.Minute, 15 * time.Minute, 200 * time.Second}[s.plan.below(3)],
		// No stated timeout runs out in these worlds, so nothing excuses an early completion.
		settings: []string{"DRAIN_TIMEOUT=2h", "VOLUME_TIMEOUT=1h", "ORDER=" + []string{"auto", "auto", "sequential"}[s.plan.below(3)]},
	}
}

func (l *lambda) deliver(after time.Duration, event []byte) {
	time.AfterFunc(after, func() {
		for _, pause := range []time.Duration{time.Minute, 2 * time.Minute, 0} {
			if l.s.t.Context().Err() != nil || l.invoke(event) == nil {
				return
			}
			time.Sleep(pause)
		}
	})
}

func (l *lambda) invoke(event []byte) error {
	ctx, kill := context.WithTimeout(l.s.t.Context(), l.timeout)
	defer kill()
	log := slog.New(slog.NewTextHandler(&l.log, nil)).With("invocation", l.s.noise.below(10000))
	var calls atomic.Int64
	fatal := int64(-1)
	if l.s.noise.percent(l.killRate) {
		fatal = 1 + int64(l.s.noise.below([]int{15, 80, 500}[l.s.noise.below(3)]))
	}
	h, err := handler.New(ctx, l.s.HandlerOptions(sandbox.Process{
		Settings: l.settings, Log: log,
		Before: func(*http.Request) error {
			if calls.Add(1) == fatal && l.mayKill() {
				log.Info("KILLED")
				kill()
			}
			if ctx.Err() != nil {
				return errKilled
			}
			return nil
		},
	}))
	if err != nil {
		l.s.t.Error(err)
		return nil
	}
	_, err = h.Handle(ctx, event)
	return errors.Join(err, ctx.Err())
}

func (l *lambda) mayKill() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.lastKill) < killSpacing {
		return false
	}
	l.lastKill = time.Now()
	return true
}
