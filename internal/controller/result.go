package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

// The reports and plans of one response take at most this many bytes of JSON, well within
// Lambda's 6 MB. Those of other events' instances leave room for the invocation's own.
const maxResponse, maxOthers = 5 << 20, 4 << 20

// Result is what an invocation has done.
type Result struct {
	// Reports are those of the departures that it has ended. Plans take their place unless MODE is act.
	Reports  []report.Report
	Plans    []report.Plan
	Launches []launch.Outcome
	// Omitted has the instances whose reports or plans had no room.
	Omitted []string

	mu sync.Mutex
	// own has the records that the invocation's events are about, and whether each has ended.
	own map[store.Key]bool
	// ignored and failed are by the key of an event or of its record.
	ignored map[store.Key]string
	failed  map[store.Key]error
	size    int
}

func newResult(events []record.Event) *Result {
	r := &Result{Reports: []report.Report{}, own: map[store.Key]bool{}, ignored: map[store.Key]string{}, failed: map[store.Key]error{}}
	for _, e := range events {
		r.own[store.KeyOf(e.Kind(), e.Instance)] = false
	}
	return r
}

// Of says what has become of one of the invocation's events: its record has ended, it has been ignored for a reason,
// or it has to be sent again because of an error. With none of those, the leader is going to handle it.
func (r *Result) Of(e record.Event) (ended bool, ignored string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := store.EventKeyOf(e)
	ended = r.own[key.Record()]
	ignored = cmp.Or(r.ignored[key], r.ignored[key.Record()])
	if ended || ignored != "" {
		return ended, ignored, nil
	}
	return false, "", cmp.Or(r.failed[key.Record()], r.failed[key])
}

// owns reports whether one of the invocation's events is about the record.
func (r *Result) owns(key store.Key) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, own := r.own[key]
	return own
}

func (r *Result) ignore(key store.Key, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ignored[key] = reason
}

func (r *Result) fail(key store.Key, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.failed[key] = err
	}
}

func (r *Result) noteAdmission(event store.Key, admitted admission, err error) {
	r.ignore(event, admitted.ignored)
	if !errors.Is(err, context.Canceled) { // the event is stored, and the next leader admits it
		r.fail(event, err)
	}
}

func (r *Result) addLaunch(o launch.Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end(store.KeyOf(record.KindLaunch, o.Instance))
	r.Launches = append(r.Launches, o)
}

func (r *Result) addReport(ended report.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ended.Result != "" {
		r.end(store.KeyOf(record.KindTerminate, ended.Instance))
	}
	if fits(r, ended.Instance, ended) {
		r.Reports = append(r.Reports, ended.Shown())
	}
}

func (r *Result) addPlan(plan report.Plan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fits(r, plan.Instance, plan) {
		r.Plans = append(r.Plans, plan)
	}
}

func (r *Result) end(key store.Key) {
	if _, own := r.own[key]; own {
		r.own[key] = true
	}
}

// fits reserves room for the value in the response, or else lists its instance as omitted.
func fits[T report.Report | report.Plan](r *Result, instance string, value T) bool {
	limit := maxOthers
	if _, own := r.own[store.KeyOf(record.KindTerminate, instance)]; own {
		limit = maxResponse
	}
	if limit == maxResponse || len(r.Omitted) == 0 {
		if encoded, err := json.Marshal(value); err == nil && r.size+len(encoded) <= limit {
			r.size += len(encoded)
			return true
		}
	}
	r.Omitted = append(r.Omitted, instance)
	return false
}
