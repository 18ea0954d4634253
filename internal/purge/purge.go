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

// API is the part of SSM that the function calls.
type API interface {
	ssm.DescribeInstanceInformationAPIClient
	ssm.GetCommandInvocationAPIClient
	SendCommand(context.Context, *ssm.SendCommandInput, ...func(*ssm.Options)) (*ssm.SendCommandOutput, error)
}

// Config says what to run, and how the binary gets to the node.
type Config struct {
	SSM      API
	Document string
	Timeout  time.Duration
	// Path is a binary that is on the nodes already. Without one, a binary from Binaries goes through Bucket.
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
	// uploaded has the digest of each architecture's binary. Only the commands batcher touches it.
	uploaded map[string]string
}

type sent struct {
	id  string
	err error
}

// New returns a Purger that works until ctx ends.
func New(ctx context.Context, config Config) *Purger {
	p := &Purger{Config: config, uploaded: map[string]string{}}
	p.agents = batch.New(ctx, perCall, p.ping)
	p.commands = batch.New(ctx, perCall, p.sendAll)
	return p
}

// Unavailable says why no instance of that architecture can be purged, or is empty.
func (c Config) Unavailable(arch string) string {
	switch {
	case c.Document == "":
		return "ROUTE_PURGE_DOCUMENT is not set"
	case c.Path != "":
		return ""
	case c.Bucket == "":
		return "neither STATE_BUCKET nor ROUTE_PURGE_PATH is set, so route-purge can't reach the node"
	}
	if _, err := fs.Stat(c.Binaries, BinaryName(arch)); err != nil {
		return BinaryName(arch) + " is not beside this program"
	}
	return ""
}

// Run purges the target, or goes on waiting for the command that an earlier
// invocation sent. It tells onSend the id of a new one, and gives up when ctx ends.
func (p *Purger) Run(ctx context.Context, log *slog.Logger, t Target, command string, onSend func(string)) (report.Outcome, *report.Command) {
	if command == "" {
		var status types.PingStatus
		err := persist(ctx, log, "looking for the SSM agent", func(ctx context.Context) (err error) {
			status, err = p.agents.Get(ctx, t.Instance)
			return err
		})
		if err == nil && status != types.PingStatusOnline {
			return report.Skipped.Because("the SSM agent is offline: " + cmp.Or(string(status), "it has not registered")), nil
		}
		if err == nil {
			err = persist(ctx, log, "sending the command", func(ctx context.Context) error {
				s, err := p.commands.Get(ctx, t)
				command = s.id
				return cmp.Or(err, s.err)
			})
		}
		if err != nil {
			return report.Failed.Because(err.Error()), nil
		}
		onSend(command)
	}
	return p.await(ctx, log, t.Instance, command)
}

// persist retries through outages and throttling, but not after a refusal.
func persist(ctx context.Context, log *slog.Logger, what string, try func(context.Context) error) error {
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
	for t, instances := range alike {
		together := p.send(ctx, t, instances)
		for _, t.Instance = range instances {
			results[t] = together
			if refused(together.err) && len(instances) > 1 {
				results[t] = p.send(ctx, t, []string{t.Instance}) // one instance can spoil the call for all
			}
		}
	}
	return results, nil
}

func (p *Purger) send(ctx context.Context, kind Target, instances []string) sent {
	parameters := ssmdoc.Parameters{Path: p.Path, PauseBird: kind.PauseBird, Timeout: p.Timeout}
	if p.Path == "" {
		var err error
		if parameters.URL, parameters.SHA256, err = p.deliver(ctx, kind.Arch); err != nil {
			return sent{err: err}
		}
	}
	out, err := p.SSM.SendCommand(ctx, &ssm.SendCommandInput{
		DocumentName: &p.Document, InstanceIds: instances, Parameters: parameters.Values(),
		Comment: aws.String("offramp: purge BIRD's routes"),
		// The least that SSM takes. A command must not lie in wait for an instance that comes back.
		TimeoutSeconds: aws.Int32(30),
		// By default, one instance's failure cancels the command for the others.
		MaxErrors: aws.String("100%"),
	})
	if err != nil {
		return sent{err: fmt.Errorf("sending the command: %w", redactedError{err})}
	}
	return sent{id: aws.ToString(out.Command.CommandId)}
}
