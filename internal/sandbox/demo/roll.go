package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/sandbox/roll"
	"github.com/offramp/offramp/internal/text"
)

// RollDescription says what StartRolls does.
const RollDescription = "Meanwhile an instance refresh replaces all 3 nodes of another cluster at once, before the new ones have joined. " +
	"It runs Kafka under a PodDisruptionBudget, etcd with none, a single replica and a job. " +
	"Nothing is set, and nothing is annotated. A second refresh has a plain drain in offramp's place."

// milestones are the facts of a roll that the demo shows.
var milestones = []journal.Kind{journal.Joined, journal.ScaledIn, journal.PodFinished, journal.Terminated}

// RollResult is what both rolls have done to their clusters.
type RollResult struct {
	Offramp    roll.Result `json:"offramp"`
	PlainDrain roll.Result `json:"plain_drain"`
}

// Table has a heading, a row for each measure, and a column for each roll.
func (r RollResult) Table() [][]string {
	return append([][]string{{"", "offramp", "plain drain"}}, rollTable(r.Offramp, r.PlainDrain)...)
}

// Rolls are the demo's two instance refreshes, under way.
type Rolls struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	began   time.Time
	journal *journal.Journal
	done    chan struct{}
	result  RollResult
}

// StartRolls begins both. The caller stops them.
func StartRolls(parent context.Context) *Rolls {
	r := &Rolls{began: time.Now(), done: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancelCause(parent)
	var both sync.WaitGroup
	start := func(o roll.Options, result *roll.Result) *journal.Journal {
		w := sandbox.New(r.ctx, sandbox.Options{Live: true, Fail: r.cancel})
		both.Go(func() {
			defer w.Close()
			cluster := roll.New(w, o)
			var err error
			if *result, err = cluster.Run(r.ctx, w.Deploy(sandbox.Process{Log: slog.New(slog.DiscardHandler)})); err != nil {
				r.cancel(err)
			}
		})
		return w.Journal
	}
	r.journal = start(roll.Demo(roll.Defaults), &r.result.Offramp)
	start(roll.Demo(roll.PlainDrain), &r.result.PlainDrain)
	go func() {
		both.Wait()
		close(r.done)
	}()
	return r
}

// Stop returns when both have ended.
func (r *Rolls) Stop() {
	r.cancel(errors.New("the demo has ended"))
	<-r.done
}

// Follow shows the milestones of offramp's roll from its start, and returns when both are over.
func (r *Rolls) Follow(show func(elapsed time.Duration, e Entry)) (RollResult, error) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for seen, over := 0, false; !over; {
		select {
		case <-r.done:
			over = true
		case <-poll.C:
		}
		for _, f := range r.journal.Since(seen) {
			if seen++; slices.Contains(milestones, f.Kind) {
				show(f.At.Sub(r.began), entryOf(f))
			}
		}
	}
	return r.result, context.Cause(r.ctx)
}

// rollTable has a row for each measure, and a column for each result.
func rollTable(results ...roll.Result) (rows [][]string) {
	add := func(measure string, value func(roll.Result) string) {
		row := []string{measure}
		for _, r := range results {
			row = append(row, value(r))
		}
		rows = append(rows, row)
	}
	share := func(part, whole int) string { return fmt.Sprintf("%d of %d", part, whole) }
	add("Fewest Kafka brokers ready, with a PDB", func(r roll.Result) string { return share(r.FewestWithPDB, roll.Members) })
	add("Fewest etcd members ready, with no PDB", func(r roll.Result) string { return share(r.FewestWithoutPDB, roll.Members) })
	add("Jobs finished", func(r roll.Result) string { return share(r.JobsFinished, r.Jobs) })
	add("Pods forced", func(r roll.Result) string { return strconv.Itoa(r.Forced) })
	add("Requests dropped", func(r roll.Result) string { return share(r.Dropped, r.Sent) })
	add("Time taken", func(r roll.Result) string { return text.Duration(r.Took.Round(time.Second)) })
	return rows
}
