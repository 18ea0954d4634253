package change

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// freeLoops is how many loops can be busy before any of them has to pause.
	freeLoops = 25
	// quietTime is how long a loop counts as busy after its last pass. One that only waits must not slow the others.
	quietTime = 15 * time.Second
)

// Pace bounds the CPU of many loops that each make a pass at every change. The more of them
// are busy, the more changes each takes in at once. A loop that has been idle still reacts at once.
type Pace struct{ busy atomic.Int32 }

// Busy is how many loops have made a pass lately.
func (p *Pace) Busy() int { return int(p.busy.Load()) }

// Join adds a loop until leave is called. The loop calls pause before each pass.
// Each busy loop beyond freeLoops adds perLoop to the time between its passes.
func (p *Pace) Join() (pause func(ctx context.Context, perLoop time.Duration), leave func()) {
	p.busy.Add(1)
	// The loop is counted for as long as this timer runs, and while it pauses.
	quiet := time.AfterFunc(quietTime, func() { p.busy.Add(-1) })
	var last time.Time
	pause = func(ctx context.Context, perLoop time.Duration) {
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
	return pause, leave
}
