package notify

import (
	"context"
	"log/slog"
	"time"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/report"
)

// Log returns the sink that writes a line for each event that an operator may look for.
func Log(log *slog.Logger) Sink {
	// holds has the warnings about holds that have been logged, since they keep coming.
	type holdWarning struct{ instance, message string }
	holds := map[holdWarning]bool{}
	return Sink{Concurrency: 1, Send: func(ctx context.Context, e Event) {
		log := log.With("instance", e.Report.Instance, "node", e.Report.Node)
		switch e.Kind {
		case StepStarted:
			log.Debug("step started", "step", e.Step)
		case StepEnded:
			step := e.Report.Step(e.Step)
			log.Log(ctx, levelOf(e.Report, *step), "step ended", "step", e.Step, "status", step.Status, "reason", step.Reason)
		case StepReopened:
			log.Info("step reopened", "step", e.Step, "status", "reopened")
		case PodsBlocked:
			log.Warn("the drain is blocked", "pods", len(e.Pods), "reason", PodReasons(e.Pods))
		case PodsDue:
			log.Warn("pods will soon be forced or cut off", "pods", podNames(e.Pods), "deadline", firstDeadline(e.Pods))
		case PodForced:
			log.Warn("deleted a blocked pod", "pod", e.Pods[0].Name, "grace", e.Grace.String(), "reason", e.Pods[0].Reason)
		case PodRemoved:
			log.Info("deleted a pod that had nothing to lose", "pod", e.Pods[0].Name, "reason", e.Pods[0].Reason)
		case Harmed:
			log.Warn("a workload was harmed", "reason", e.Message)
		case Held:
			log.Info("held by an operator")
		case Released:
			log.Info("released by an operator")
		case HoldForgotten, HoldEnding:
			if hold := (holdWarning{e.Report.Instance, e.Message}); !holds[hold] {
				holds[hold] = true
				log.Warn("a hold needs attention", "reason", e.Message)
			}
		case Warning:
			log.Warn(e.Message)
		case Ended:
			log.Info("departure ended", "result", e.Report.Result, "report", e.Report)
		case LaunchHeld:
			log.Info("holding a new instance", "cause", e.Cause, "reason", e.Message, "deadline", e.Deadline)
		case LaunchEnded:
			log = log.With("group", e.Report.Group, "result", e.Report.Result, "reason", e.Message)
			if e.Cause == "" {
				log.Info("launch ended")
			} else {
				log.Warn("launch timed out", "cause", e.Cause)
			}
		case NoticeServed, Replacing:
			log.Info(e.Message, "group", e.Report.Group, "for", e.Cause)
		default:
		}
	}}
}

func podNames(pods []report.Pod) string {
	names := make([]string, len(pods))
	for i, p := range pods {
		names[i] = p.Name
	}
	return report.List(names)
}

func firstDeadline(pods []report.Pod) (first time.Time) {
	for _, p := range pods {
		first = change.Earliest(first, p.Deadline())
	}
	return first
}

func levelOf(r report.Report, step report.Step) slog.Level {
	switch {
	case step.Cause == report.NoGate:
		return slog.LevelDebug
	case step.Name == report.Volumes && step.Outcome == r.Step(report.Drain).Outcome:
		return slog.LevelDebug // the drain's line has said the same
	case step.Status.Bad():
		return slog.LevelWarn
	}
	return slog.LevelInfo
}
