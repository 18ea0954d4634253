package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

func newStatus(g *globals) *cobra.Command {
	var watch, all bool
	cmd := &cobra.Command{
		Use:   "status [INSTANCE|NODE]",
		Short: "Show the departures under way, and what blocks them",
		Long: `Show the departures under way, what blocks them, and what to run next.

Give --stack several times to see several clusters at once.`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := g.loadAWS(cmd.Context())
			if err != nil {
				return err
			}
			var readers []*statusReader
			for _, stack := range g.stackNames() {
				readers = append(readers, &statusReader{stack: stack, args: args, find: func(ctx context.Context) (deployment, error) {
					return g.deploymentOf(ctx, cfg, stack)
				}})
			}
			out, view := cmd.OutOrStdout(), statusView{all: all || len(args) == 1, target: ofTarget(args)}
			snapshots, err := readStatus(cmd.Context(), readers)
			switch {
			case err != nil && len(readers) == 1:
				return err
			case watch:
				return watchStatus(cmd, g, readers, view, snapshots)
			case g.json():
				return errors.Join(err, printJSON(out, clusters(snapshots)))
			}
			view.now = time.Now()
			view.width = width(out)
			return errors.Join(err, printLines(out, view.lines(snapshots)))
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the status up to date, until interrupted")
	cmd.Flags().BoolVar(&all, "all", false, "show every departure and pod in full, however many there are")
	return cmd
}

// readStatus returns a snapshot for each reader, also for one that fails.
func readStatus(ctx context.Context, readers []*statusReader) ([]snapshot, error) {
	snapshots, errs := make([]snapshot, len(readers)), make([]error, len(readers))
	var reading sync.WaitGroup
	for i, r := range readers {
		reading.Go(func() { snapshots[i], errs[i] = r.read(ctx) })
	}
	reading.Wait()
	return snapshots, errors.Join(errs...)
}
