package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/routes/summary"
)

// SSM has no watch. A command takes about a second, so polls start fast and slow down.
const (
	firstPoll   = 250 * time.Millisecond
	longestPoll = 2 * time.Second
)

func (p *Purger) await(ctx context.Context, log *slog.Logger, instance, id string) (report.Outcome, *report.Command) {
	command := &report.Command{ID: id}
	streak := retry.Streak{Log: log, What: "reading the command's result"}
	defer streak.End()

	last := report.TimedOut.Because("SSM does not show the command's invocation yet")
	for pause := firstPoll; retry.Sleep(ctx, pause); pause = min(pause*3/2, longestPoll) {
		out, err := p.SSM.GetCommandInvocation(ctx, &ssm.GetCommandInvocationInput{CommandId: &id, InstanceId: &instance})
		switch {
		case errors.As(err, new(*types.InvocationDoesNotExist)), err != nil && ctx.Err() != nil:
		case err != nil:
			last = report.Failed.Because("reading the command's result: " + err.Error())
			if refused(err) {
				return last, command
			}
			streak.Fail(err)
		default:
			if s, err := summary.Parse(aws.ToString(out.StandardOutputContent)); err == nil {
				command.Summary = &s
			}
			outcome, final := judge(out, command.Summary)
			if final {
				return outcome, command
			}
			last = outcome
		}
	}
	return last, command
}

// judge returns the outcome that the step has if the wait ends now, and whether the command has ended.
func judge(out *ssm.GetCommandInvocationOutput, s *summary.Summary) (outcome report.Outcome, final bool) {
	details := cmp.Or(aws.ToString(out.StatusDetails), string(out.Status))
	switch out.Status {
	case types.CommandInvocationStatusSuccess:
		if s == nil {
			return report.Failed.Because("the command succeeded, but printed no summary"), true
		}
		return report.Done.Because("removed " + report.Count(s.Removed, "route")), true
	case types.CommandInvocationStatusTimedOut:
		return report.TimedOut.Because("SSM gave the command up: " + details), true
	case types.CommandInvocationStatusFailed, types.CommandInvocationStatusCancelled:
		if out.ResponseCode < 0 {
			return report.Failed.Because("the command did not run: " + details), true
		}
		cause := strings.Join(strings.Fields(redact(aws.ToString(out.StandardErrorContent))), " ")
		if s != nil && s.Error != "" {
			cause = s.Error
		}
		return report.Failed.Because(fmt.Sprintf("the command exited %d: %.400s", out.ResponseCode, cmp.Or(cause, details))), true
	default:
		return report.TimedOut.Because("the command is still " + details), false
	}
}
