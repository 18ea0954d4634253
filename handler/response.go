package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/aws/aws-lambda-go/events"

	"github.com/offramp/offramp/internal/check"
	"github.com/offramp/offramp/internal/controller"
	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/launch"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// maxLines is how many of an event's messages of one kind are listed one by one, in the log and in the response.
const maxLines = 100

// Response is what an invocation returns. An SQS batch gets BatchItemFailures alone.
type Response struct {
	// Departures are those that this invocation ended.
	Departures []report.Report `json:"departures,omitzero"`
	// Launches are the first 100 that this invocation ended.
	Launches []launch.Outcome `json:"launches,omitempty"`
	// Omitted are the instances whose reports or plans would have made the response too large. The log has them.
	Omitted []string `json:"omitted,omitempty"`
	// Queued are the event's instances that another invocation will take out.
	Queued []string `json:"queued,omitempty"`
	// Ignored says why a message changed nothing. Past 100 messages, its last entry counts the rest.
	Ignored []string `json:"ignored,omitempty"`

	// Plans answer a request for one, and take the place of departures unless MODE is act.
	Plans []report.Plan `json:"plans,omitempty"`
	// GroupPlan answers a request for a group's plan.
	GroupPlan *report.GroupPlan `json:"group_plan,omitempty"`
	// Findings answer a request for a check.
	Findings []check.Finding `json:"findings,omitempty"`
	// Instance answers a request to resolve a name. If the cluster has no such instance or Node, Ignored says so.
	Instance string `json:"instance,omitempty"`
	// Digests answer a request for those of route-purge.
	Digests []string `json:"digests,omitempty"`

	BatchItemFailures []events.SQSBatchItemFailure `json:"batchItemFailures,omitzero"`
}

func respond(log *slog.Logger, e event.Event, result *controller.Result, queues bool) (Response, error) {
	response := Response{Departures: result.Reports, Plans: result.Plans, Omitted: result.Omitted}
	response.Launches = result.Launches[:min(len(result.Launches), maxLines)]
	failures := []events.SQSBatchItemFailure{}
	var errs []error
	for _, m := range e.Messages {
		m, queued := applyResult(m, result)
		switch {
		case m.Ignored != "":
			response.Ignored = append(response.Ignored, m.Ignored)
		case m.Err != nil:
			failures = append(failures, events.SQSBatchItemFailure{ItemIdentifier: m.ID})
			errs = append(errs, m.Err)
		case queues && queued:
			response.Queued = append(response.Queued, m.Events()[0].Instance)
		}
	}

	logSome(log, slog.LevelInfo, "queued", "instance", response.Queued)
	if more := logSome(log, slog.LevelInfo, "ignored a message", "reason", response.Ignored); more > 0 {
		response.Ignored = append(response.Ignored[:maxLines], fmt.Sprintf("and %d more", more))
	}
	if more := logSome(log, slog.LevelError, "could not handle a message", "error", errs); more > 0 {
		errs = append(errs[:maxLines], fmt.Errorf("and %d more", more))
	}
	if e.FromSQS {
		return Response{BatchItemFailures: failures}, nil
	}
	return response, errors.Join(errs...)
}

// applyResult notes in a message what has become of its events. It is ignored only if all of them are.
// queued means that another invocation will take its instance out.
func applyResult(m event.Message, result *controller.Result) (_ event.Message, queued bool) {
	served := false
	for _, e := range m.Events() {
		ended, ignored, err := result.Of(e)
		m.Ignored = cmp.Or(m.Ignored, ignored)
		m.Err = cmp.Or(m.Err, err)
		served = served || ignored == ""
		queued = !ended && e.Kind() != record.KindNotice
	}
	if served {
		m.Ignored = ""
	}
	return m, queued
}

// logSome writes a line for each of the first values, and one for all the rest. It returns how many those are.
func logSome[T any](log *slog.Logger, level slog.Level, message, key string, values []T) (more int) {
	for _, value := range values[:min(len(values), maxLines)] {
		log.Log(context.Background(), level, message, key, value)
	}
	more = len(values) - maxLines
	if more > 0 {
		log.Log(context.Background(), level, message, "more", more)
	}
	return more
}
