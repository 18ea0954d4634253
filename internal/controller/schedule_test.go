package controller

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

var noon = time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC)

type edit func(*record.Record)

// leaving returns a departure under MAX_DRAINS=1 that was admitted so many minutes before noon, and has no slot.
func leaving(instance string, minutes time.Duration, edits ...edit) record.Record {
	r := record.Record{
		Action:   hook.Action{Instance: instance, Group: "workers"},
		Admitted: noon.Add(-minutes * time.Minute),
		Expires:  noon.Add(5 * time.Hour),
		Report:   report.New(instance, "workers"),
		Policy:   record.Policy{MaxDrains: 1},
	}
	for _, change := range edits {
		change(&r)
	}
	return r
}

func withSlot(r *record.Record)    { r.DrainSlotGranted = r.Admitted }
func drained(r *record.Record)     { r.Report.Step(report.Drain).Status = report.Done }
func onlyWaiting(r *record.Record) { r.Drain.OnlyWaitingSince = noon }
func finished(r *record.Record)    { r.Report.Result = report.Closed }
func broken(r *record.Record)      { r.Queue.NodeBroken = true }
func spot(r *record.Record)        { r.Action.Interrupted = noon.Add(time.Minute) }
func held(r *record.Record)        { r.Held = true }
func setAside(r *record.Record)    { r.SetAside = true }

func limit(n int) edit { return func(r *record.Record) { r.Policy.MaxDrains = n } }

func expiresIn(d time.Duration) edit { return func(r *record.Record) { r.Expires = noon.Add(d) } }

func needs(d time.Duration) edit { return func(r *record.Record) { r.Queue.LongestTimeout = d } }

func ownLimitOf(group string) edit {
	return func(r *record.Record) {
		r.Action.Group = group
		r.Policy.MaxDrainsByTag = true
	}
}

// noticed returns the record of an instance with notices that pass in so many hours.
func noticed(instance string, replacement notice.Progress, hours ...time.Duration) record.Record {
	entry := notice.Entry{Replacement: replacement}
	for _, h := range hours {
		entry.Notices = append(entry.Notices, notice.Notice{Until: noon.Add(h * time.Hour)})
	}
	return record.NewNotices(instance, entry)
}

func crashing(r record.Record) record.Record {
	setAside(&r)
	return r
}

func TestSchedule(t *testing.T) {
	type records = []record.Record
	for name, tc := range map[string]struct {
		records records
		limits  limits
		want    []string
	}{
		"the first to be admitted goes first": {
			records: records{leaving("a", 1), leaving("b", 3), leaving("c", 2)},
			want:    []string{"b"},
		},
		"a tie goes by the instance": {
			records: records{leaving("b", 1), leaving("a", 1)},
			want:    []string{"a"},
		},
		"the slots that are free are filled": {
			records: records{leaving("a", 4, limit(3), withSlot), leaving("b", 3, limit(3)), leaving("c", 2, limit(3)), leaving("d", 1, limit(3))},
			want:    []string{"b", "c"},
		},
		"a slot that is held is kept, even from an older departure": {
			records: records{leaving("a", 2), leaving("b", 1, withSlot)},
		},
		"an operator's hold keeps the slot, since pods still move": {
			records: records{leaving("a", 2, withSlot, held), leaving("b", 1)},
		},
		"a slot is free once the drain has ended": {
			records: records{leaving("a", 2, withSlot, drained), leaving("b", 1)},
			want:    []string{"b"},
		},
		"a slot is free once no pod is moving": {
			records: records{leaving("a", 2, withSlot, onlyWaiting), leaving("b", 1)},
			want:    []string{"b"},
		},
		"a departure that has ended neither holds a slot nor gets one": {
			records: records{leaving("a", 3, withSlot, finished), leaving("b", 2, finished), leaving("c", 1)},
			want:    []string{"c"},
		},
		"nor does one that is set aside": {
			records: records{leaving("a", 3, withSlot, setAside), leaving("b", 2, setAside), leaving("c", 1)},
			want:    []string{"c"},
		},
		"nor does a record that has not been admitted, a launch, or a departure with no limit": {
			records: records{{}, record.NewLaunch(hook.Action{Instance: "a"}, record.Launch{}), leaving("b", 2, limit(0)), leaving("c", 1)},
			want:    []string{"c"},
		},
		"a Spot instance needs no slot": {
			records: records{leaving("a", 2, spot), leaving("b", 1)},
			want:    []string{"b"},
		},
		"a broken node goes whatever the limit": {
			records: records{leaving("a", 3, withSlot), leaving("b", 2), leaving("c", 1, broken)},
			want:    []string{"c"},
		},
		"and counts against it": {
			records: records{leaving("a", 2), leaving("b", 1, broken)},
			want:    []string{"b"},
		},
		"so does a node that is near its deadline": {
			records: records{leaving("a", 300, withSlot), leaving("b", 200, expiresIn(26*time.Minute)), leaving("c", 200, expiresIn(25*time.Minute))},
			want:    []string{"c"},
		},
		"a pod's own timeout brings that forward": {
			records: records{leaving("a", 300, withSlot), leaving("b", 200, expiresIn(2*time.Hour), needs(2*time.Hour))},
			want:    []string{"b"},
		},
		"but not into the first half of the hook's time": {
			records: records{leaving("a", 300, withSlot), leaving("b", 100, expiresIn(2*time.Hour), needs(48*time.Hour))},
		},
		"a group's own limit counts its nodes alone": {
			records: records{
				leaving("a", 5, withSlot), leaving("b", 4),
				leaving("c", 3, ownLimitOf("db")), leaving("d", 2, ownLimitOf("db")), leaving("e", 1, ownLimitOf("cache")),
			},
			want: []string{"c", "e"},
		},
		"each departure keeps the limit that it was admitted under": {
			records: records{leaving("a", 3, withSlot), leaving("b", 2), leaving("c", 1, limit(2))},
			want:    []string{"c"},
		},
		"while records are unread, only what can't wait goes": {
			records: records{leaving("a", 2, limit(5)), leaving("b", 1, broken), noticed("c", notice.Queued, 1)},
			limits:  limits{replacements: 5, incomplete: true},
			want:    []string{"b"},
		},
		"the most pressing notices are replaced first": {
			records: records{noticed("a", notice.Queued, 3), noticed("b", notice.Queued, 9, 1), noticed("c", notice.Queued, 2)},
			limits:  limits{replacements: 2},
			want:    []string{"b", "c"},
		},
		"a notice that has passed is not pressing": {
			records: records{noticed("a", notice.Queued, -1, 3), noticed("b", notice.Queued, 2)},
			limits:  limits{replacements: 1},
			want:    []string{"b"},
		},
		"a replacement counts from its grant": {
			records: records{
				noticed("a", notice.Granted, 1), noticed("b", notice.Begun, 1), noticed("c", notice.Done, 1),
				noticed("d", "", 1), noticed("e", notice.Queued, 2), noticed("f", notice.Queued, 3),
			},
			limits: limits{replacements: 4},
			want:   []string{"e"},
		},
		"a notice that is set aside takes no slot": {
			records: records{crashing(noticed("a", notice.Queued, 1)), noticed("b", notice.Queued, 2)},
			limits:  limits{replacements: 1},
			want:    []string{"b"},
		},
		"a limit that has been lowered grants none": {
			records: records{noticed("a", notice.Done, 1), noticed("b", notice.Done, 1), noticed("c", notice.Queued, 1)},
			limits:  limits{replacements: 1},
		},
		"drains and replacements have their own limits": {
			records: records{leaving("a", 1), noticed("b", notice.Queued, 1)},
			limits:  limits{replacements: 1},
			want:    []string{"a", "b"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var granted []string

			for _, i := range schedule(tc.records, tc.limits, noon) {
				granted = append(granted, tc.records[i].Action.Instance)
			}

			assert.ElementsMatch(t, tc.want, granted)
		})
	}
}
