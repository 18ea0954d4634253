package timeline

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

// A wait is drawn below the steps, as a bar with one of these names.
const (
	waitBar report.Name = "wait"
	holdBar report.Name = "hold"
)

// waitBars returns a bar for each wait that is worth showing. Those that go on reach to now.
func waitBars(waits report.Waits, now time.Time) (bars []Bar) {
	for _, w := range waits {
		bar := Bar{Span: Span{w.Began, change.Latest(w.Began, cmp.Or(w.Ended, now))}, wait: w}
		bar.Name = waitBar
		bar.Outcome = report.Status("waited").Because(strings.TrimSpace(w.Pod + " " + w.Reason))
		switch {
		case w.Kind == report.WaitHold:
			bar.Name = holdBar
			bar.Outcome = report.Status("held").Because(report.Holder{By: w.By, Reason: w.Reason}.String())
		case w.Stalled:
			bar.Status = "blocked"
		case bar.length() < report.ShortestWait:
			continue
		case w.Kind == report.WaitStopping:
			bar.Status = "stopping"
		}
		bars = append(bars, bar)
	}
	slices.SortStableFunc(bars, func(a, b Bar) int { return a.From.Compare(b.From) })
	return bars
}

// Incident is Trouble, followed by the longest block and each hold. It is empty for a departure that nobody had to attend to.
func (d Departure) Incident() string {
	var block Bar
	var holds []string
	for _, bar := range d.Bars {
		switch {
		case bar.Name == holdBar:
			holds = append(holds, "held for "+text.Duration(bar.length())+" "+bar.Reason)
		case bar.wait.Stalled && bar.length() >= block.length():
			block = bar
		}
	}
	var parts []string
	if trouble := d.Trouble(); trouble != "" {
		parts = append(parts, trouble)
	}
	if block.wait.Stalled {
		parts = append(parts, "blocked for "+text.Duration(block.length())+" by "+block.wait.Pod)
	}
	return strings.Join(append(parts, holds...), "; ")
}
