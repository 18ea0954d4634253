package change

import (
	"context"
	"sync/atomic"
	"time"
)

// freeLoops is how many loops of a Pace never have to wait.
const freeLoops = 25

// Pace bounds the CPU of many loops that each make a pass at every change. The more of them
// there are, the more changes each takes in at once. A loop that has been idle still reacts at once.
type Pace struct{ loops atomic.Int32 }

// Loops is how many loops there are now.
func (p *Pace) Loops() int { return int(p.loops.Load()) }

// Join counts a loop until leave is called. The loop calls rest before each pass.
// Each loop beyond the first few adds perLoop to the time between its passes.
func (p *Pace) Join() (rest func(ctx context.Context, perLoop time.Duration), leave func()) {
	p.loops.Add(1)
	var last time.Time
	return func(ctx context.Context, perLoop time.Duration) {
		if next := last.Add(time.Duration(p.Loops()-freeLoops) * perLoop); time.Now().Before(next) {
			Wait(ctx, nil, next)
		}
		last = time.Now()
	}, func() { p.loops.Add(-1) }
}
