package controller

import (
	"cmp"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
)

// limits are what schedule has to keep to, besides each record's own MAX_DRAINS.
type limits struct {
	// replacements is how many instances may be replaced at once for their notices.
	replacements int
	// noticesUnsettled means that some notice has yet to be looked at, and may be more pressing than those that are queued.
	noticesUnsettled bool
	// incomplete means that some records have yet to be read, and may hold any slot.
	incomplete bool
}

// schedule returns the indexes of the queued records that get a slot now.
func schedule(records []record.Record, l limits, now time.Time) (granted []int) {
	var drains []int
	draining := map[string]int{}
	for i, r := range records {
		switch {
		case r.Phase() == record.PhaseAdmit, r.SetAside, r.Notices != nil:
		case r.AwaitsDrainSlot() && cannotWait(r, now):
			granted = append(granted, i)
			draining[r.DrainQueue()]++
		case r.AwaitsDrainSlot():
			drains = append(drains, i)
		case r.HoldsDrainSlot():
			draining[r.DrainQueue()]++
		}
	}
	if l.incomplete {
		return granted
	}

	slices.SortFunc(drains, func(i, j int) int {
		a, b := records[i], records[j]
		return cmp.Or(a.Admitted.Compare(b.Admitted), cmp.Compare(a.Action.Instance, b.Action.Instance))
	})
	for _, i := range drains {
		if r := records[i]; draining[r.DrainQueue()] < r.Policy.MaxDrains {
			granted = append(granted, i)
			draining[r.DrainQueue()]++
		}
	}
	if l.noticesUnsettled {
		return granted
	}
	return append(granted, scheduleNotices(records, l.replacements, now)...)
}

// scheduleNotices lets the most pressing go first. An instance whose replacement has been asked for in vain goes after the others.
func scheduleNotices(records []record.Record, mostReplacements int, now time.Time) (granted []int) {
	var queued []int
	replacing := 0
	cordoned := map[string]int{}
	for i, r := range records {
		e := r.Notices
		if e == nil {
			continue
		}
		if e.IsQueued() && !r.SetAside && r.Phase() != record.PhaseAdmit {
			queued = append(queued, i)
		}
		if e.Replacement != "" && e.Replacement != notice.Queued {
			replacing++
		}
		if e.Cordon != "" && e.Cordon != notice.Queued {
			cordoned[e.Group.Name]++
		}
	}
	slices.SortFunc(queued, func(i, j int) int {
		a, b := records[i], records[j]
		return cmp.Or(
			a.Notices.Asked.Compare(b.Notices.Asked),
			a.Notices.Soonest(now).Compare(b.Notices.Soonest(now)),
			cmp.Compare(a.Action.Instance, b.Action.Instance),
		)
	})
	for _, i := range queued {
		switch e := records[i].Notices; {
		case e.Replacement == notice.Queued && replacing < mostReplacements:
			replacing++
		case e.Cordon == notice.Queued && cordoned[e.Group.Name] < e.Group.MostCordons():
			cordoned[e.Group.Name]++
		default:
			continue
		}
		granted = append(granted, i)
	}
	return granted
}

// cannotWait reports whether a departure drains whatever the limit. The pods of a
// broken node are down already, and their PDBs may be blocking the nodes ahead of it.
func cannotWait(r record.Record, now time.Time) bool {
	return r.Queue.NodeBroken || change.Due(r.LatestDrainStart(), now)
}

// grantSlots carries out what schedule decides. listed means that the bucket has been listed.
func (l *leader) grantSlots(entries []*entry, listed bool) {
	unread, noticesUnsettled := l.queue.unsettled()
	allowed := limits{replacements: int(l.Settings.MaxReplacements), noticesUnsettled: noticesUnsettled, incomplete: unread || !listed}
	records := make([]record.Record, len(entries))
	for i, e := range entries {
		// A departure that has yet to start keeps its place in the queue. It may have had its slot, and crashed before that was stored.
		records[i] = e.current()
	}
	for _, i := range schedule(records, allowed, time.Now()) {
		e := entries[i]
		if d := e.running(); d != nil {
			d.GrantDrainSlot()
		} else if records[i].Kind() == record.KindNotice {
			e.update(func(r *record.Record) {
				if r.Notices != nil {
					r.Notices = new(r.Notices.Granted())
				}
			})
			l.queue.wake(e.key)
		}
	}
}
