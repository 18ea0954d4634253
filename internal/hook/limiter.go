package hook

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// Rates are in calls a second. A Limiter starts at maxRate, since AWS doesn't publish the limit.
	maxRate, minRate = 100, 2
	// maxInFlight keeps the calls in the queue, and so in order, while Auto Scaling is slow to answer.
	maxInFlight = 32
	// burstTime is how much unused time may be saved up.
	burstTime = 250 * time.Millisecond

	// backOff is the share of the accepted rate to which throttling cuts the rate. The rest is for the account's other clients.
	backOff = 0.7
	// After a cut the rate grows with the cube of the time, so it stays low for a while and has doubled after recoveryTime.
	recoveryTime = time.Minute

	// expiryMargin is the least time that should be left of an action when its heartbeat is sent. It outlasts a crash.
	expiryMargin = 90 * time.Second
	// One call in yieldEvery is of the kind that is not going first, so that neither kind starves the other.
	yieldEvery = 10
)

// Limiter paces a process's calls to Auto Scaling, whose rate limit is shared by the whole account.
// It slows down when it is throttled, and decides which of the waiting calls goes next.
// A nil Limiter lets every call through.
type Limiter struct {
	mu      sync.Mutex
	waiting []*waiter
	timer   *time.Timer
	// next is when the next call may go.
	next            time.Time
	picks, inFlight int

	// cut is when throttling last lowered the rate, and base what it was lowered to. cut is zero until then.
	cut  time.Time
	base float64
	// accepted has the times of the calls of the last second that were not throttled.
	accepted []time.Time
	// needed is the rate below which some action that is being kept alive would time out.
	needed float64
}

// priority says how urgent a call is. Its zero value is that of a read or a completion.
type priority struct {
	// expires, for a heartbeat, is when its action would time out.
	expires time.Time
	// routine means that no departure waits for the heartbeat's answer.
	routine bool
}

type waiter struct {
	priority
	ready chan struct{}
}

func (l *Limiter) rate(now time.Time) float64 {
	if l.cut.IsZero() {
		return maxRate
	}
	grown := l.base * (1 + math.Pow(now.Sub(l.cut).Seconds()/recoveryTime.Seconds(), 3))
	return min(max(grown, l.needed, minRate), maxRate)
}

// wait returns when the call may be sent, or with ctx's error.
func (l *Limiter) wait(ctx context.Context, p priority) error {
	if l == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	w := &waiter{p, make(chan struct{})}
	l.locked(func() {
		l.waiting = append(l.waiting, w)
		l.dispatch()
	})
	select {
	case <-w.ready:
		return nil
	case <-ctx.Done():
		l.locked(func() { l.remove(w) })
		return ctx.Err()
	}
}

func (l *Limiter) dispatch() {
	now := time.Now()
	rate := l.rate(now)
	if earliest := now.Add(-max(burstTime, time.Duration(4*float64(time.Second)/rate))); l.next.Before(earliest) {
		l.next = earliest
	}
	if l.inFlight >= maxInFlight {
		return // answered dispatches again
	}
	for len(l.waiting) > 0 && !l.next.After(now) {
		w := l.pick(now, rate)
		l.remove(w)
		close(w.ready)
		l.next = l.next.Add(time.Duration(float64(time.Second) / rate))
	}
	if len(l.waiting) > 0 && l.timer == nil {
		l.timer = time.AfterFunc(l.next.Sub(now), func() {
			l.locked(func() {
				l.timer = nil
				l.dispatch()
			})
		})
	}
}

// pick chooses the next call. Reads and completions usually go first, since a departure that ends needs no more heartbeats.
// Heartbeats go first, by nearest expiry, once sending them all would take the time that the nearest has left.
func (l *Limiter) pick(now time.Time, rate float64) *waiter {
	var other, nearest, awaited *waiter
	heartbeats := 0
	for _, w := range l.waiting {
		if w.expires.IsZero() {
			if other == nil {
				other = w
			}
			continue
		}
		heartbeats++
		if nearest == nil || w.expires.Before(nearest.expires) {
			nearest = w
		}
		if !w.routine && (awaited == nil || w.expires.Before(awaited.expires)) {
			awaited = w
		}
	}
	l.picks++
	urgent := nearest != nil && (nearest.expires.Sub(now)-expiryMargin).Seconds() < float64(heartbeats)/rate
	yield := l.picks%yieldEvery == 0
	switch {
	case urgent && yield:
		return cmp.Or(other, nearest)
	case urgent:
		return nearest
	case yield:
		return cmp.Or(awaited, other, nearest)
	}
	return cmp.Or(other, awaited, nearest)
}

func (l *Limiter) remove(w *waiter) {
	if i := slices.Index(l.waiting, w); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
}

// sending notes that a call is on its way, and returns the time.
func (l *Limiter) sending() time.Time {
	l.locked(func() { l.inFlight++ })
	return time.Now()
}

// answered adapts the rate to the answer to a call that was sent at the given time.
func (l *Limiter) answered(sent time.Time, throttled bool) {
	l.locked(func() {
		defer l.dispatch()
		l.inFlight--
		now := time.Now()
		l.accepted = slices.DeleteFunc(l.accepted, func(t time.Time) bool { return now.Sub(t) > time.Second })
		switch {
		case !throttled:
			l.accepted = append(l.accepted, now)
		case sent.Sub(l.cut) > burstTime: // an earlier call says nothing of the present rate
			l.base = max(backOff*min(l.rate(now), float64(len(l.accepted))), minRate)
			l.cut = now
			l.next = now.Add(burstTime)
		}
	})
}

// need adds to the rate that heartbeats need. Throttling never cuts the rate below that.
func (l *Limiter) need(perSecond float64) {
	if l != nil {
		l.locked(func() { l.needed += perSecond })
	}
}

// scarce reports whether heartbeats at their usual intervals would take much of the rate.
func (l *Limiter) scarce() (scarce bool) {
	if l != nil {
		l.locked(func() { scarce = l.needed > l.rate(time.Now())/8 })
	}
	return scarce
}

func (l *Limiter) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}
