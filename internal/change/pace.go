package change

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// freeLoops is how many loops of a Pace never have to wait.
	freeLoops = 25
	// quietTime is how long after its last pass a loop still counts. One that only waits costs no CPU, and must not slow the others.
	quietTime = 15 * time.Second
)

// Pace bounds the CPU of many loops that each make a pass at every change. The more of them
// are busy, the more changes each takes in at once. A loop that has been idle still reacts at once.
type Pace struct{ busy atomic.Int32 }

// Busy is how many loops have made a pass lately.
func (p *Pace) Busy() int { return int(p.busy.Load()) }

// Join adds a loop until leave is called. The loop calls rest before each pass.
// Each busy loop beyond the first few adds perLoop to the time between its passes.
func (p *Pace) Join() (rest func(ctx context.Context, perLoop time.Duration), leave func()) {
	p.busy.Add(1)
	// The loop is counted for as long as this timer runs, and while it rests.
	quiet := time.AfterFunc(quietTime, func() { p.busy.Add(-1) })
	var last time.Time
	rest = func(ctx context.Context, perLoop time.Duration) {
		if !quiet.Stop() {
			p.busy.Add(1)
		}
		if next := last.Add(time.Duration(p.Busy()-freeLoops) * perLoop); time.Now().Before(next) {
			Wait(ctx, nil, next)
		}
		last = time.Now()
		quiet.Reset(quietTime)
	}
	leave = func() {
		if quiet.Stop() {
			p.busy.Add(-1)
		}
	}
	return rest, leave
}
