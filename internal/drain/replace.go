package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// replacing returns why the pod's eviction waits for a surge, if it does, and until when.
// While it is not known whether there will be one, known is false.
func (r *run) replacing(ctx context.Context, t *tracked, terms Terms, now time.Time) (hold string, until time.Time, known bool) {
	patience := min(terms.Timeout/2, longestSurge)
	if !terms.Deadline.IsZero() {
		patience = min(patience, terms.Deadline.Sub(r.Began)/2)
	}
	switch {
	case !t.maySurge(terms):
	case t.surge == nil:
		if !t.asking {
			t.asking = true
			r.askSurge(ctx, t, terms.Surge, askPatience(terms, patience, now))
		}
		return "", until, false
	case t.surge.began.IsZero():
	case now.Before(t.surge.began.Add(patience)):
		return awaitsReplacement, t.surge.began.Add(patience), true
	default:
		t.surge = &surge{wanted: true, obstacle: fmt.Sprintf("no replacement was ready within %s", patience)}
		r.noteSurge(t)
	}
	return "", until, true
}

// askPatience is how long a failing look at a Deployment may delay an eviction: not long, unless SURGE is on and there is time.
func askPatience(terms Terms, patience time.Duration, now time.Time) time.Duration {
	if !terms.Surge {
		patience = min(patience, 15*time.Second)
	}
	if !terms.Deadline.IsZero() {
		patience = min(patience, terms.Deadline.Sub(now)/8)
	}
	return patience
}

func (r *run) askSurge(ctx context.Context, t *tracked, byDefault bool, patience time.Duration) {
	pod := t.Pod
	r.inFlight++
	r.requests.Go(func() {
		asking, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		var s surge
		if err := retry.Do(asking, r.Log, "looking at the pod's Deployment", func(ctx context.Context) (err error) {
			s, err = r.node.surge(ctx, pod, byDefault)
			return err
		}); err != nil && !errors.Is(err, context.Canceled) {
			s = surge{wanted: byDefault || s.wanted, obstacle: err.Error()}
		}
		select {
		case r.answers <- func() { r.inFlight--; t.surge = &s; r.noteSurge(t) }:
		case <-ctx.Done():
		}
	})
}

func (r *run) noteSurge(t *tracked) {
	pods, name := &r.State.Pods, t.String()
	switch s := t.surge; {
	case !s.wanted, slices.ContainsFunc(pods.NotSurged, func(p report.Pod) bool { return p.Name == name }):
	case s.obstacle != "":
		pods.Surged = slices.DeleteFunc(pods.Surged, func(other string) bool { return other == name })
		pods.NotSurged = append(pods.NotSurged, report.Pod{Name: name, Reason: s.obstacle})
		r.Log.Warn("evicting with no surge", "pod", name, "reason", s.obstacle)
	case !slices.Contains(pods.Surged, name):
		pods.Surged = append(pods.Surged, name)
		r.Log.Info("restarted a Deployment to replace its pod", "pod", name)
	}
}
