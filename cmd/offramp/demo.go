package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/sandbox/demo"
)

func newDemo(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a scale-in and a roll under traffic, in a sandbox on this machine",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			asJSON = asJSON || g.json()
			if asJSON {
				out = cmd.ErrOrStderr()
			}
			dir, err := ownDirectory()
			if err != nil {
				return err
			}
			result, err := runDemo(cmd.Context(), out, os.DirFS(dir))
			if err == nil && asJSON {
				err = printJSON(cmd.OutOrStdout(), result)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the reports and the counts as JSON")
	return cmd
}

// runDemo shows the scale-in and then the roll. They run at the same time, to keep the demo short.
func runDemo(ctx context.Context, out io.Writer, binaries fs.FS) (demo.Result, error) {
	rolls := demo.StartRolls(ctx)
	defer rolls.Stop()

	_ = printText(out, demo.Description)
	fmt.Fprintln(out)
	result, err := demo.Run(ctx, slog.New(newProgress(out)), binaries)
	if err != nil {
		return result, err
	}
	r := result.Requests
	fmt.Fprintln(out, "\nRequests dropped")
	fmt.Fprintf(out, "  with offramp        %4d of %d\n", r.Dropped, r.Sent)
	fmt.Fprintf(out, "  with a plain drain  %4d of %d\n\n", r.DroppedWithPlainDrain, r.SentWithPlainDrain)

	_ = printText(out, demo.RollDescription)
	fmt.Fprintln(out)
	result.Roll, err = rolls.Follow(func(elapsed time.Duration, e demo.Entry) {
		printEntry(out, fmt.Sprintf("%6.1fs", elapsed.Seconds()), e)
	})
	if err != nil {
		return result, err
	}
	fmt.Fprintln(out)
	return result, printTable(out, result.Roll.Table())
}

// ownDirectory is where route-purge lies, also when this program is reached through a link.
func ownDirectory() (string, error) {
	path, err := os.Executable()
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return filepath.Dir(path), err
}
