// Package document runs a user's own SSM document on a departing instance, once.
package document

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

// SSM has no watch. A document may take a second or an hour, so polls start fast and slow down.
const (
	firstPoll   = 500 * time.Millisecond
	longestPoll = 10 * time.Second
)

// settleTime is how long a command that may have been sent gets to show up in SSM's lists, which lag.
const settleTime = 5 * time.Second

// API is the part of SSM that it calls. GetCommandInvocation would need the name of each step in the document.
type API interface {
	ssm.ListCommandInvocationsAPIClient
	SendCommand(context.Context, *ssm.SendCommandInput, ...func(*ssm.Options)) (*ssm.SendCommandOutput, error)
}

// Job is one run of a document, new or resumed.
type Job struct {
	Log                *slog.Logger
	Document, Instance string
	// Comment is unique to the job. SendCommand has no idempotency token, so a command whose id was lost is found by that.
	Comment string
	// Resumed means that an earlier invocation may have sent the command, and Sent is its id, if that is known.
	Resumed bool
	Sent    string
	// Confirm is asked just before each try at sending the command. An error counts as a failed try.
	Confirm func(context.Context) error
	OnSend  func(id string)
}

// Run sends the command, unless it has been sent, and waits until it has ended or ctx has.
func Run(ctx context.Context, api API, job Job) report.Outcome {
	name := "the SSM document " + job.Document
	id := job.Sent
	if id == "" {
		var err error
		if id, err = job.sendOnce(ctx, api); err != nil {
			return report.Failed.Because(name + " could not be sent: " + err.Error())
		}
		job.OnSend(id)
	}
	streak := retry.Streak{Log: job.Log, What: "reading the document's result"}
	defer streak.End()
	last := report.TimedOut.Because(name + " has not begun to run")
	query := &ssm.ListCommandInvocationsInput{CommandId: &id, InstanceId: &job.Instance, Details: true}
	for pause := firstPoll; retry.Sleep(ctx, pause); pause = min(pause*3/2, longestPoll) {
		out, err := api.ListCommandInvocations(ctx, query)
		switch {
		case awserr.Denied(err):
			return report.Failed.Because("the result of " + name + " can't be read: " + err.Error())
		case err != nil && ctx.Err() == nil:
			last = report.Failed.Because("the result of " + name + " can't be read: " + err.Error())
			streak.Fail(err)
		case err == nil && len(out.CommandInvocations) > 0:
			outcome, final := judge(name, out.CommandInvocations[0])
			if final {
				return outcome
			}
			last = outcome
		}
	}
	return last
}

func (job Job) sendOnce(ctx context.Context, api API) (id string, err error) {
	maybeSent := job.Resumed
	err = retry.Do(ctx, job.Log, "sending the document", func(ctx context.Context) (err error) {
		if maybeSent && retry.Sleep(ctx, settleTime) {
			id, err = job.find(ctx, api)
		}
		if id == "" && err == nil {
			err = cmp.Or(ctx.Err(), job.Confirm(ctx))
		}
		if id == "" && err == nil {
			id, err = job.send(ctx, api)
			maybeSent = maybeSent || !awserr.Refused(err)
		}
		if awserr.Refused(err) && !awserr.Throttled(err) {
			return retry.Final(err)
		}
		return err
	})
	return id, err
}

func (job Job) send(ctx context.Context, api API) (id string, err error) {
	out, err := api.SendCommand(ctx, &ssm.SendCommandInput{
		DocumentName: &job.Document, InstanceIds: []string{job.Instance}, Comment: &job.Comment,
		// This is the least that SSM takes. A command must not stay queued and then run on an instance that is back in service.
		TimeoutSeconds: aws.Int32(30),
	}, func(o *ssm.Options) { o.Retryer = aws.NopRetryer{} })
	if awserr.Is(err, "InvalidInstanceId") {
		return "", fmt.Errorf("the instance's SSM agent is offline, or has not registered: %w", err)
	}
	if err != nil {
		return "", err
	}
	return aws.ToString(out.Command.CommandId), nil
}

// find returns the id of the job's command, or "" if SSM has none.
func (job Job) find(ctx context.Context, api API) (id string, err error) {
	pages := ssm.NewListCommandInvocationsPaginator(api, &ssm.ListCommandInvocationsInput{
		InstanceId: &job.Instance, Filters: []ssmtypes.CommandFilter{{Key: ssmtypes.CommandFilterKeyDocumentName, Value: &job.Document}},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", err
		}
		for _, invocation := range page.CommandInvocations {
			if aws.ToString(invocation.Comment) == job.Comment {
				return aws.ToString(invocation.CommandId), nil
			}
		}
	}
	return "", nil
}

// judge returns the outcome that the job has if the wait ends now, and whether the command has ended.
// It leaves out what the document printed, which may be secret.
func judge(name string, invocation ssmtypes.CommandInvocation) (outcome report.Outcome, final bool) {
	details := cmp.Or(aws.ToString(invocation.StatusDetails), string(invocation.Status))
	switch invocation.Status {
	case ssmtypes.CommandInvocationStatusSuccess:
		return report.Done.Because("ran " + name), true
	case ssmtypes.CommandInvocationStatusTimedOut:
		return report.TimedOut.Because("SSM gave up on " + name + ": " + details), true
	case ssmtypes.CommandInvocationStatusFailed, ssmtypes.CommandInvocationStatusCancelled:
		for _, step := range invocation.CommandPlugins {
			if step.ResponseCode > 0 {
				details = fmt.Sprintf("its step %s exited %d", aws.ToString(step.Name), step.ResponseCode)
				break
			}
		}
		return report.Failed.Because(name + " failed: " + details), true
	default:
		return report.TimedOut.Because(name + " is still " + details), false
	}
}
