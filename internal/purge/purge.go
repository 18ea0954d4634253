// Package purge runs route-purge on departing instances, through SSM.
package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/aws/smithy-go"

	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/ssmdoc"
)

// perCall is the most instances that SSM takes in one call.
const perCall = 50

// batchInterval is how often commands are sent while several jobs are ready, so that they can share one.
const batchInterval = 100 * time.Millisecond

// API is the part of SSM that the function calls.
type API interface {
	ssm.DescribeInstanceInformationAPIClient
	ssm.GetCommandInvocationAPIClient
	ssm.ListCommandInvocationsAPIClient
	SendCommand(context.Context, *ssm.SendCommandInput, ...func(*ssm.Options)) (*ssm.SendCommandOutput, error)
}

// Config says what to run, and how the binary gets to the node.
type Config struct {
	SSM      API
	Document string
	Timeout  time.Duration
	// Path is set if the document runs a binary that is on the nodes already. Otherwise one from Binaries goes through Bucket.
	Path     string
	Binaries fs.FS
	S3       *s3.Client
	Bucket   string
}

// Target is an instance to purge.
type Target struct {
	Instance, Arch string
	PauseBird      bool
}

// Purger purges the instances of one invocation, sharing calls among them.
type Purger struct {
	Config
	agents   *batch.Batcher[string, types.PingStatus]
	commands *batch.Batcher[Target, sent]
	// uploads gives the digest of an architecture's binary, once that is in the bucket. Only its goroutine uses uploaded.
	uploads  *batch.Batcher[string, string]
	uploaded map[string]string
	// unsent counts the jobs that are about to send a command.
	unsent atomic.Int32
}

type sent struct {
	id  string
	err error
}

// New returns a Purger that works until ctx ends.
func New(ctx context.Context, config Config) *Purger {
	p := &Purger{Config: config, uploaded: map[string]string{}}
	p.agents = batch.New(ctx, perCall, p.ping)
	p.uploads = batch.Each(ctx, p.upload)
	p.commands = batch.New(ctx, perCall, p.sendAll)
	return p
}

// Unavailable says why no instance of that architecture can be purged, or is empty. The architecture may be unknown.
func (c Config) Unavailable(arch string) string {
	switch {
	case c.Document == "":
		return "ROUTE_PURGE_DOCUMENT is not set"
	case c.Path != "":
		return ""
	case c.Bucket == "":
		return "neither STATE_BUCKET nor ROUTE_PURGE_PATH is set, so route-purge can't reach the node"
	}
	if _, err := fs.Stat(c.Binaries, BinaryName(arch)); arch != "" && err != nil {
		return BinaryName(arch) + " is not beside this program"
	}
	return ""
}

// Job is one instance's purge, new or resumed.
type Job struct {
	Log *slog.Logger
	Target
	// Sent is the command that an earlier invocation sent, if it did.
	Sent *report.Command
	// Confirm is asked just before each try at sending the command. An error counts as a failed try.
	Confirm func(context.Context) error
	OnSend  func(*report.Command)
}

// Run purges the target, or goes on waiting for the command that has been sent. It gives up when ctx ends.
func (p *Purger) Run(ctx context.Context, job Job) (report.Outcome, *report.Command) {
	if job.Sent != nil {
		return p.await(ctx, job.Log, job.Instance, job.Sent.ID)
	}
	p.unsent.Add(1)
	sendingOver := sync.OnceFunc(func() { p.unsent.Add(-1) })
	defer sendingOver()
	var status types.PingStatus
	err := retryUnlessRefused(ctx, job.Log, "looking for the SSM agent", func(ctx context.Context) (err error) {
		status, err = p.agents.Get(ctx, job.Instance)
		return err
	})
	if err == nil && status != types.PingStatusOnline {
		return report.Skipped.Because("the SSM agent is offline: " + cmp.Or(string(status), "it has not registered")), nil
	}
	var command sent
	if err == nil {
		err = retryUnlessRefused(ctx, job.Log, "sending the command", func(ctx context.Context) (err error) {
			command, err = p.trySend(ctx, job)
			return cmp.Or(err, command.err)
		})
	}
	if err != nil {
		return report.Failed.Because(err.Error()), nil
	}
	sendingOver()
	job.OnSend(&report.Command{ID: command.id})
	return p.await(ctx, job.Log, job.Instance, command.id)
}

// trySend makes one try at sending the job's command, together with those of other jobs that are ready.
func (p *Purger) trySend(ctx context.Context, job Job) (sent, error) {
	// The upload can take long, so it comes before the confirmation.
	if _, err := p.uploads.Get(ctx, job.Arch); err != nil {
		return sent{}, err
	}
	if err := job.Confirm(ctx); err != nil {
		return sent{}, err
	}
	if p.unsent.Load() > 1 {
		retry.SleepToMultiple(ctx, batchInterval)
	}
	return p.commands.Get(ctx, job.Target)
}

// retryUnlessRefused retries through outages and throttling, but not after a refusal.
func retryUnlessRefused(ctx context.Context, log *slog.Logger, what string, try func(context.Context) error) error {
	return retry.Do(ctx, log, what, func(ctx context.Context) error {
		err := try(ctx)
		if refused(err) {
			return retry.Final(err)
		}
		return err
	})
}

func refused(err error) bool {
	api, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains([]string{
		"AccessDenied", "AccessDeniedException", "NoSuchBucket",
		"InvalidDocument", "InvalidInstanceId", "InvalidParameters", "UnsupportedPlatformType",
	}, api.ErrorCode())
}

func (p *Purger) ping(ctx context.Context, instances []string) (map[string]types.PingStatus, error) {
	statuses := map[string]types.PingStatus{}
	pages := ssm.NewDescribeInstanceInformationPaginator(p.SSM, &ssm.DescribeInstanceInformationInput{
		Filters:    []types.InstanceInformationStringFilter{{Key: aws.String("InstanceIds"), Values: instances}},
		MaxResults: aws.Int32(perCall),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("looking for the SSM agent: %w", err)
		}
		for _, i := range page.InstanceInformationList {
			statuses[aws.ToString(i.InstanceId)] = i.PingStatus
		}
	}
	return statuses, nil
}

// sendAll sends one command to each set of targets that take the same parameters.
func (p *Purger) sendAll(ctx context.Context, targets []Target) (map[Target]sent, error) {
	alike := map[Target][]string{}
	for _, t := range targets {
		kind := Target{Arch: t.Arch, PauseBird: t.PauseBird}
		alike[kind] = append(alike[kind], t.Instance)
	}
	results := map[Target]sent{}
	for kind, instances := range alike {
		together := p.send(ctx, kind, instances)
		for _, instance := range instances {
			target := kind
			target.Instance = instance
			results[target] = together
			// SSM refuses the whole call if one instance can't take the command.
			if refused(together.err) && len(instances) > 1 {
				results[target] = p.send(ctx, kind, []string{instance})
			}
		}
	}
	return results, nil
}

func (p *Purger) send(ctx context.Context, kind Target, instances []string) sent {
	parameters := ssmdoc.Parameters{PauseBird: kind.PauseBird, Timeout: p.Timeout}
	if p.Path == "" {
		var err error
		if parameters.URL, err = p.presign(ctx, kind.Arch); err != nil {
			return sent{err: err}
		}
	}
	out, err := p.SSM.SendCommand(ctx, &ssm.SendCommandInput{
		DocumentName: &p.Document, InstanceIds: instances, Parameters: parameters.Values(),
		Comment: aws.String("offramp: purge BIRD's routes"),
		// This is the least that SSM takes. A command must not stay queued and then run on an instance that is back in service.
		TimeoutSeconds: aws.Int32(30),
		// By default, one instance's failure cancels the command for the others.
		MaxErrors: aws.String("100%"),
	}, func(o *ssm.Options) { o.Retryer = aws.NopRetryer{} }) // each try has to be confirmed
	if err != nil {
		return sent{err: fmt.Errorf("sending the command: %w", redactedError{err})}
	}
	return sent{id: aws.ToString(out.Command.CommandId)}
}
