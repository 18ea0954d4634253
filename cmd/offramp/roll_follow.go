package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/text"
	"github.com/offramp/offramp/internal/timeline"
)

const (
	followInterval = 5 * time.Second
	// maxReadFailure is how long reads may fail before the command stops following.
	maxReadFailure = 10 * time.Minute
	// clockMargin allows for this machine's clock being ahead of the function's.
	clockMargin = time.Minute
)

// rolled is the JSON of roll.
type rolled struct {
	Refresh refresh.Refresh `json:"refresh,omitzero"`
	// Departures are those that have ended, and Waiting those that are still under way.
	Departures []report.Report `json:"departures"`
	Waiting    []report.Report `json:"waiting,omitempty"`
	// Trouble says why the roll has stopped, and what has gone wrong on the way.
	Trouble []string `json:"trouble,omitempty"`
	// Seen and Unseen are for one instance: what has been seen to work that check can't test, and what has not.
	Seen   []string `json:"seen_to_work,omitempty"`
	Unseen []string `json:"not_seen,omitempty"`
}

// follower prints a line whenever something about a roll has changed.
type follower struct {
	roller
	// covers picks the roll's records.
	covers func(record.Record) bool
	began  time.Time
	// said has the last line about each subject.
	said map[string]string

	departing, ended []record.Record
	// held has the launches as they were last seen, and timedOut why others have ended.
	held     map[string]record.Record
	timedOut []string
	heldAt   time.Time
}

func (r roller) newFollower(began time.Time, covers func(record.Record) bool) *follower {
	fmt.Fprintln(r.out)
	return &follower{roller: r, covers: covers, began: began, said: map[string]string{}, held: map[string]record.Record{}}
}

func (f *follower) say(subject, line string) {
	if f.said[subject] != line {
		f.said[subject] = line
		_ = printLines(f.out, text.Wrap(time.Now().UTC().Format(time.TimeOnly)+"  ", subject+": "+line, strings.Repeat(" ", 12), width(f.out)))
	}
}

// follow polls until isOver, which is called before each reading of the records.
func (f *follower) follow(isOver func(context.Context) (bool, error)) error {
	ctx := f.cmd.Context()
	for answered := time.Now(); ; {
		over, err := isOver(ctx)
		if err == nil {
			err = f.read(ctx, over)
		}
		switch {
		case err == nil && over:
			return nil
		case err == nil:
			answered = time.Now()
			delete(f.said, "retrying")
		case time.Since(answered) > maxReadFailure:
			return fmt.Errorf("the roll goes on, but can't be followed: %w", err)
		case ctx.Err() == nil && f.said["retrying"] == "":
			f.say("retrying", err.Error())
		}
		if !retry.Sleep(ctx, followInterval) {
			return errors.New("the roll goes on: run the same command to follow it again")
		}
	}
}

// read reports the records that are under way. It reads the history only when a departure has ended, or if this is the last read.
func (f *follower) read(ctx context.Context, last bool) error {
	now := time.Now()
	active, err := f.bucket.Underway(ctx, record.KindTerminate, record.KindLaunch)
	if err != nil {
		return err
	}
	var departing []record.Record
	held := map[string]record.Record{}
	for _, r := range active.Records {
		switch {
		case !f.covers(r):
		case r.Launch != nil:
			held[r.Action.Instance] = r
			if r.Launch.Reason != "" {
				f.say(r.Action.Instance, "is new, and waits: "+r.Launch.Reason)
			}
		default:
			departing = append(departing, r)
			f.say(r.Action.Instance, progressOf(r))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.held)) {
		if _, still := held[id]; !still {
			f.launchEnded(f.held[id])
		}
	}
	f.held = held
	f.heldAt = now
	if last || slices.ContainsFunc(f.departing, func(was record.Record) bool { return !hasInstance(departing, was.Action.Instance) }) {
		history, err := f.bucket.History(ctx, f.began.Add(-clockMargin), "")
		if err != nil {
			return err
		}
		f.ended = slices.DeleteFunc(history.Records, func(r record.Record) bool { return !f.covers(r) })
		for _, r := range f.ended {
			d := timeline.Of(r.Report, time.Time{})
			f.say(r.Action.Instance, strings.TrimSuffix("has left, after "+d.Took()+": "+d.Trouble(), ": "))
		}
	}
	f.departing = departing
	return nil
}

func hasInstance(records []record.Record, id string) bool {
	return slices.ContainsFunc(records, func(r record.Record) bool { return r.Action.Instance == id })
}

// launchEnded tells from its deadline whether a launch has timed out, since a launch leaves no history.
// One that was last seen long before its deadline, as when a laptop has slept, may have ended well.
func (f *follower) launchEnded(r record.Record) {
	if r.Launch.Reason == "" || time.Now().Before(r.Launch.Deadline) || r.Launch.Deadline.Sub(f.heldAt) > clockMargin {
		f.say(r.Action.Instance, "has left the launch hook")
		return
	}
	f.say(r.Action.Instance, "its launch has timed out")
	f.timedOut = append(f.timedOut, "the launch of "+r.Action.Instance+" timed out: "+r.Launch.Reason)
}

// stalled says what keeps the departure from ending, if that has stopped moving.
func stalled(r record.Record) string {
	d := standingOf(r)
	blocked, _ := d.pods()
	switch i := slices.IndexFunc(blocked, func(p report.Pod) bool { return !p.StalledSince.IsZero() }); {
	case d.SetAside:
		return "it keeps crashing the function"
	case i >= 0:
		return blocked[i].Name + " " + blocked[i].Why()
	}
	return ""
}

func progressOf(r record.Record) string {
	switch why := stalled(r); {
	case why != "":
		return "is blocked: " + why
	case r.Held:
		return "is held by an operator"
	case r.AwaitsDrainSlot():
		return "waits for a drain slot"
	}
	return "is leaving"
}

// followRefresh ends when the refresh has, and no departure of its group is still moving.
func (r roller) followRefresh(group string, current refresh.Refresh) error {
	f := r.newFollower(cmp.Or(current.Began, time.Now()), func(r record.Record) bool { return r.Action.Group == group })
	err := f.follow(func(ctx context.Context) (bool, error) {
		read, err := refresh.Read(ctx, r.api, group, current.ID)
		if err != nil || read.ID == "" { // a new one may not be listed yet
			return false, err
		}
		current = read
		if current.UnderWay() {
			f.say(group, fmt.Sprintf("%s, %s to go", current.Status, report.Count(current.Left, "instance")))
			return false, nil
		}
		f.say(group, refreshState(current))
		if !current.Successful() {
			return true, nil
		}
		// The last instances may have no record yet. Auto Scaling drains the group's own load balancers before the hook.
		g, err := r.hooks().Group(ctx, group)
		leaving := g != nil && len(r.hooks().Waiting(*g))+len(g.InState("Terminating")) > len(f.departing)
		return !leaving && !slices.ContainsFunc(f.departing, func(r record.Record) bool { return stalled(r) == "" }), err
	})
	if err != nil {
		return err
	}
	result := rolled{Refresh: current}
	if !current.Successful() {
		result.Trouble = []string{"the instance refresh has stopped, as " + refreshState(current)}
	}
	return f.report(result)
}

func refreshState(r refresh.Refresh) string {
	return strings.TrimSuffix(fmt.Sprintf("%s: %s", r.Status, r.Reason), ": ")
}

// report prints what has become of the instances, and returns an error if there was trouble.
func (f *follower) report(result rolled) error {
	result.Departures = reportsOf(f.ended)
	result.Waiting = reportsOf(f.departing)
	result.Trouble = append(result.Trouble, f.timedOut...)
	for _, r := range f.ended {
		if hadTrouble(r.Report) {
			trouble := cmp.Or(timeline.Of(r.Report, time.Time{}).Trouble(), string(r.Report.Result))
			result.Trouble = append(result.Trouble, r.Action.Instance+": "+trouble)
		}
	}
	for _, r := range f.departing {
		for _, harm := range r.Report.Harm {
			result.Trouble = append(result.Trouble, r.Action.Instance+": "+harm.String())
		}
		if why := stalled(r); why != "" {
			result.Trouble = append(result.Trouble, r.Action.Instance+" is blocked: "+why)
		}
	}
	errs := []error{printDepartures(f.out, f.ended)}
	p := paragraph{width: width(f.out), lines: []string{""}}
	for _, seen := range result.Seen {
		p.add(0, "Seen to work: "+seen)
	}
	for _, unseen := range result.Unseen {
		p.add(0, "Not seen: "+unseen)
	}
	for _, trouble := range result.Trouble {
		p.add(0, "Trouble: "+trouble)
	}
	if len(f.departing) > 0 {
		p.add(0, "Still leaving: "+report.Count(len(f.departing), "instance")+". A blocked pod is forced or evicted when its time is up.")
		p.suggest(0, "To see when", "offramp status"+f.flags)
		p.suggest(0, "To gain time", "offramp hold --all"+f.flags)
	}
	if len(result.Trouble) == 0 {
		p.add(0, "Replaced "+report.Count(len(f.ended), "instance")+", with no harm to any workload.")
	} else {
		errs = append(errs, exitError{errors.New("the roll did not end cleanly"), exitFindings})
	}
	errs = append(errs, printLines(f.out, p.lines))
	if f.json {
		errs = append(errs, printJSON(f.cmd.OutOrStdout(), result))
	}
	return errors.Join(errs...)
}
