package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/store"
)

// resolveTimeout bounds the wait for the function to look a name up, since a hold is urgent.
const resolveTimeout = 15 * time.Second

// steering is the state that hold and release act on.
type steering struct {
	deployment
	bucket *store.Store
	cmd    *cobra.Command
	// target is an instance, or store.All. confirmed means that it is known to be the cluster's.
	target    string
	confirmed bool
	// records are the departures under way that the target covers.
	records []record.Record
}

// steered is one line of the answer.
type steered struct {
	Instance string `json:"instance"`
	State    string `json:"state"`
	// Until is the hook's global timeout, which no hold outlasts.
	Until time.Time `json:"until,omitzero"`
	// Ends is when the hold ends by itself.
	Ends time.Time `json:"ends,omitzero"`
}

func (l steered) words(now time.Time) string {
	switch {
	case !l.Ends.IsZero() && soonestFirst(l.Ends, l.Until) < 0:
		return l.State + ", until " + moment(l.Ends, now)
	case !l.Until.IsZero():
		return l.State + ", at most until the hook's global timeout at " + moment(l.Until, now)
	}
	return l.State
}

func steeringCommand(g *globals, name, short string, act func(context.Context, steering) ([]steered, error)) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: name + " INSTANCE|NODE|--all", Short: short, ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || all == (len(args) == 1) {
				return errors.New("give one instance, or --all")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := findSteering(cmd, g, args)
			if err != nil {
				return err
			}
			lines, err := act(cmd.Context(), s)
			if len(lines) == 0 {
				return err
			}
			if g.json() {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), lines))
			}
			rows := make([][]string, len(lines))
			for i, l := range lines {
				rows[i] = []string{l.Instance, l.words(time.Now())}
			}
			return errors.Join(err, printText(cmd.OutOrStdout(), s.heading()), printTable(cmd.OutOrStdout(), rows))
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "every departure of the cluster, those to come included")
	return cmd
}

func findSteering(cmd *cobra.Command, g *globals, args []string) (s steering, err error) {
	ctx := cmd.Context()
	s = steering{cmd: cmd, target: store.All, confirmed: true}
	if s.deployment, s.bucket, err = g.records(ctx); err != nil {
		return s, err
	}
	active, err := s.bucket.Underway(ctx, record.KindTerminate)
	s.records = active.Records
	if err != nil || len(args) == 0 {
		return s, err
	}
	s.target = strings.ToLower(strings.TrimSpace(args[0]))
	i := slices.IndexFunc(s.records, func(r record.Record) bool { return isAbout(r.Report, args) })
	switch {
	case i >= 0:
		s.target = s.records[i].Action.Instance
	case hook.InstanceID.MatchString(s.target):
		s.confirmed = false
	default:
		id, unknown, err := s.resolve(ctx)
		if err != nil {
			return s, fmt.Errorf("%q is neither an instance id nor the Node of a departure under way, and the function could not look it up: %w",
				args[0], err)
		}
		if unknown {
			return s, fmt.Errorf("%q is neither an instance id nor a Node of the cluster %s", args[0], s.settings.ClusterName)
		}
		s.target = id
	}
	s.records = slices.DeleteFunc(s.records, func(r record.Record) bool { return r.Action.Instance != s.target })
	return s, nil
}

// confirmTarget refuses an id that the cluster is known not to have. If the function can't be asked, it only warns.
func (s steering) confirmTarget(ctx context.Context) error {
	if s.confirmed {
		return nil
	}
	_, unknown, err := s.resolve(ctx)
	if unknown {
		return fmt.Errorf("%s has neither a Node nor a group in the cluster %s, so nothing was held", s.target, s.settings.ClusterName)
	}
	if err != nil {
		warn(s.cmd.ErrOrStderr(), fmt.Sprintf("could not check that %s is one of the cluster's instances: %v", s.target, err))
	}
	return nil
}

// resolve asks the function, which can reach the cluster, what instance the target stands for.
func (s steering) resolve(ctx context.Context) (id string, unknown bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	response, err := s.ask(ctx, event.Request{Command: event.Resolve, Target: s.target})
	return response.Instance, err == nil && !hook.InstanceID.MatchString(response.Instance), err
}
