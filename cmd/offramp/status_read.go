package main

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

const (
	// groupsMaxAge keeps a watch from using up Auto Scaling's rate limit, which the leader needs.
	groupsMaxAge  = 10 * time.Second
	groupsTimeout = 3 * time.Second
)

// snapshot is what is under way in one cluster.
type snapshot struct {
	Stack      string       `json:"stack,omitempty"`
	Cluster    string       `json:"cluster"`
	Region     string       `json:"region"`
	Departures []standing   `json:"departures"`
	Launches   []heldLaunch `json:"launches,omitempty"`
	Notices    []noticed    `json:"notices,omitempty"`
	// Queued are the instances whose events the leader has yet to admit.
	Queued     []string    `json:"queued,omitempty"`
	Holds      []string    `json:"holds,omitempty"`
	HoldTimes  store.Holds `json:"hold_times,omitempty"`
	Unreadable []string    `json:"unreadable,omitempty"`
	// Stale means that no leader keeps the records up to date, or that Error has kept them from being read.
	// StaleSince is when they were last known to be, if that is known.
	Stale      bool      `json:"stale"`
	StaleSince time.Time `json:"stale_since,omitzero"`
	Error      string    `json:"error,omitempty"`

	// flags are those of a suggested command.
	flags string
}

// clusters is the JSON of status.
type clusters []snapshot

// MarshalJSON writes one cluster's snapshot by itself.
func (c clusters) MarshalJSON() ([]byte, error) {
	if len(c) == 1 {
		return json.Marshal(c[0])
	}
	return json.Marshal(struct {
		Clusters []snapshot `json:"clusters"`
	}{c})
}

// standing is what status shows of a departure. It leaves out the lifecycle action token and the drain's internal state.
type standing struct {
	report.Report
	Admitted time.Time `json:"admitted"`
	Expires  time.Time `json:"expires,omitzero"`
	// Interrupted is when EC2 takes a Spot instance.
	Interrupted time.Time `json:"interrupted,omitzero"`
	Held        bool      `json:"held"`
	// Waiting means that it waits for a drain slot, under the limit MaxDrains.
	Waiting   bool `json:"waiting,omitempty"`
	MaxDrains int  `json:"waits_under_max_drains,omitempty"`
	// SetAside means that it keeps crashing the function, and is only kept alive.
	SetAside bool `json:"set_aside,omitempty"`
	// Closed means that Auto Scaling no longer waits on the hook, which the record has yet to show.
	Closed bool `json:"closed,omitempty"`
}

func standingOf(r record.Record) standing {
	d := standing{Report: r.Report.Shown(), Admitted: r.Admitted, Expires: r.Expires, Interrupted: r.Action.Interrupted, Held: r.Held}
	switch {
	case r.SetAside:
		d.SetAside = true
	case r.AwaitsDrainSlot():
		d.Waiting = true
		d.MaxDrains = r.Policy.MaxDrains
	}
	return d
}

// statusReader reads one deployment's status, again and again.
type statusReader struct {
	stack string
	args  []string
	find  func(context.Context) (deployment, error)

	found  *deployment
	bucket *store.Store
	last   snapshot
	readAt time.Time

	groups     []hook.Group
	groupsRead time.Time
}

// read returns the last snapshot again, marked as stale, if it fails.
func (r *statusReader) read(ctx context.Context) (snapshot, error) {
	s, err := r.readAfresh(ctx)
	if err != nil {
		s = r.last
		s.Stack = r.stack
		s.Stale = true
		s.StaleSince = cmp.Or(s.StaleSince, r.readAt)
		s.Error = err.Error()
		return s, err
	}
	r.last = s
	r.readAt = time.Now()
	return s, nil
}

func (r *statusReader) readAfresh(ctx context.Context) (s snapshot, err error) {
	if r.found == nil {
		d, err := r.find(ctx)
		if err == nil {
			r.bucket, err = d.store(ctx)
		}
		if err != nil {
			return s, err
		}
		r.found = &d
	}
	s = snapshot{
		Stack: r.stack, Cluster: r.found.settings.ClusterName, Region: r.found.aws.Region,
		Departures: []standing{}, flags: r.found.flags,
	}
	before, err := r.bucket.Activity(ctx)
	if err != nil {
		return s, err
	}
	if err := r.readRecords(ctx, &s); err != nil || before.Working || len(s.Departures)+len(s.Queued)+len(s.Launches) == 0 {
		return s, err
	}
	// A leader may have started since.
	after, err := r.bucket.Activity(ctx)
	if !after.Working {
		s.Stale = true
		s.StaleSince = after.LastSeen
	}
	return s, err
}

func (r *statusReader) readRecords(ctx context.Context, s *snapshot) error {
	// The events are listed first, so that one that is admitted meanwhile is seen as a record.
	listing, err := r.bucket.Active(ctx)
	if err != nil {
		return err
	}
	active, err := r.bucket.Underway(ctx, record.KindTerminate, record.KindLaunch, record.KindNotice)
	if err != nil {
		return err
	}
	if s.HoldTimes, err = r.bucket.Holds(ctx); err != nil {
		return err
	}
	known := map[string]bool{}
	for _, rec := range active.Records {
		switch {
		case !rec.Kind().IsDeparture():
			if isAbout(rec.Report, r.args) {
				s.addOther(rec, r.found.settings)
			}
			continue
		case isAbout(rec.Report, r.args):
			d := standingOf(rec)
			d.Closed = r.isClosed(ctx, rec)
			s.Departures = append(s.Departures, d)
		}
		known[rec.Action.Instance] = true
	}
	for _, event := range listing.Events {
		if id := event.Instance(); event.Kind().IsDeparture() && !known[id] && isAbout(report.Report{Instance: id}, r.args) {
			known[id] = true
			s.Queued = append(s.Queued, id)
		}
	}
	for _, err := range active.Unreadable {
		s.Unreadable = append(s.Unreadable, err.Error())
	}
	s.Holds = slices.Sorted(maps.Keys(s.HoldTimes))
	return nil
}

// isClosed asks Auto Scaling, since the leader learns of it only at its next heartbeat. Without an answer, the record stands.
func (r *statusReader) isClosed(ctx context.Context, rec record.Record) bool {
	if rec.Finished() || rec.Action.Group == "" || !rec.Action.Interrupted.IsZero() {
		return false
	}
	if time.Since(r.groupsRead) > groupsMaxAge {
		r.groupsRead = time.Now()
		r.groups = r.readGroups(ctx)
	}
	i := slices.IndexFunc(r.groups, func(g hook.Group) bool { return g.Name == rec.Action.Group })
	if i < 0 || rec.Admitted.After(r.groupsRead) {
		return false
	}
	// A description can lag behind the action's start, so only the states that follow the wait count.
	state := r.groups[i].States[rec.Action.Instance]
	return state == "" || strings.HasSuffix(state, ":Proceed") || strings.HasSuffix(state, ":Retained") ||
		strings.HasSuffix(state, "Terminated") ||
		rec.Action.Survives && slices.Contains([]string{"Warmed:Running", "Warmed:Stopped", "Warmed:Hibernated"}, state)
}

func (r *statusReader) readGroups(ctx context.Context) []hook.Group {
	ctx, cancel := context.WithTimeout(ctx, groupsTimeout)
	defer cancel()
	hooks := r.found.hooks()
	groups, _ := hooks.Groups(ctx)
	return slices.DeleteFunc(groups, func(g hook.Group) bool { return g.HasPool && hooks.AddPool(ctx, g) != nil })
}
