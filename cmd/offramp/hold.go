package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/store"
)

const (
	// longestHold is the most that --for takes. A hold without it has no end.
	longestHold = 30 * day
	// longestReason is the most characters that --reason takes.
	longestReason = 200
	// identityTimeout bounds the call to STS, since the hold is more urgent than the name on it.
	identityTimeout = 3 * time.Second
)

func newHold(g *globals) *cobra.Command {
	var length time.Duration
	var reason string
	const short = "Keep a departure from forcing any pod and from completing its hook"
	cmd := steeringCommand(g, "hold", short, func(ctx context.Context, s steering) ([]steered, error) {
		return s.hold(ctx, length, reason)
	})
	cmd.Flags().Func("for", "end the hold by itself after this `duration`, such as 30m or 2h", func(value string) (err error) {
		if length, err = config.ParseDuration(value); err != nil || length < time.Second || length > longestHold {
			return errors.New("it is not a duration from 1s to 30 days, such as 30m or 2h")
		}
		return nil
	})
	cmd.Flags().Func("reason", "a `text` that says why, which status, history and report show", func(value string) error {
		reason = strings.TrimSpace(value)
		if utf8.RuneCountInString(reason) > longestReason {
			return fmt.Errorf("it is longer than %d characters", longestReason)
		}
		return nil
	})
	return cmd
}

func (s steering) hold(ctx context.Context, length time.Duration, reason string) ([]steered, error) {
	if err := s.confirmTarget(ctx); err != nil {
		return nil, err
	}
	var hold store.Hold
	hold.By = s.identity(ctx)
	hold.Reason = reason
	if length > 0 {
		hold.Until = time.Now().Add(length).UTC().Round(time.Second)
	}
	var lines []steered
	for _, r := range s.records {
		if r.Action.Interrupted.IsZero() {
			lines = append(lines, steered{Instance: r.Action.Instance, State: "held", Until: r.Expires, Ends: hold.Until})
			continue
		}
		lines = append(lines, steered{Instance: r.Action.Instance, State: "not held: no hold stops a Spot interruption"})
		if s.target != store.All {
			return lines, s.spotError(r.Action)
		}
	}
	if err := s.bucket.Hold(ctx, s.target, hold); err != nil {
		return nil, err
	}
	if s.target == store.All || len(lines) == 0 {
		line := steered{Instance: s.target, State: "held from the start of any departure to come", Ends: hold.Until}
		if hold.Until.IsZero() {
			line.State += ", until released"
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// identity returns the ARN of the operator's AWS identity, or nothing if STS doesn't tell it.
func (s steering) identity(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	out, err := sts.NewFromConfig(s.aws).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		warn(s.cmd.ErrOrStderr(), "the hold will not say who placed it: "+err.Error())
		return ""
	}
	return aws.ToString(out.Arn)
}

func (s steering) spotError(a hook.Action) error {
	return exitError{fmt.Errorf(`EC2 takes the Spot instance %s at %s, and nothing can put that off.
Its pods are being stopped in time for that. Make sure that their replacements have a node to start on.
To see what still runs: offramp status %s%s
To keep other departures from forcing pods meanwhile: offramp hold --all --for 30m%[4]s`,
		a.Instance, moment(a.Interrupted, time.Now()), shellWord(a.Instance), s.flags), exitFindings}
}
