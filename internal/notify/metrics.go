package notify

import (
	"context"

	"github.com/offramp/offramp/internal/metrics"
)

// Metrics returns the sink that measures each departure that has ended.
// Harm and a forced pod are counted at once, so that an alarm on either can stop a roll.
func Metrics(emitter *metrics.Emitter) Sink {
	return Sink{Kinds: []Kind{PodForced, Harmed, Ended, LaunchEnded}, Concurrency: 1, Send: func(_ context.Context, e Event) {
		switch e.Kind {
		case Harmed:
			emitter.Harmed(e.Report.Instance)
		case PodForced:
			emitter.Forced(e.Report.Instance)
			if e.Report.Interrupted.IsZero() {
				emitter.ForcedByTimeout(e.Report.Instance)
			}
		case LaunchEnded:
			if e.Held > 0 {
				emitter.Launched(e.Report.Instance, e.Report.Result, e.Held)
			}
			if e.Cause != "" {
				emitter.LaunchTimedOut(e.Report.Instance, e.Cause)
			}
		default:
			emitter.Departure(e.Report)
		}
	}}
}
