package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/sandbox/demo"
)

func newDemo(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a scale-in under live traffic, in a sandbox on this machine",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			if asJSON = asJSON || g.json(); asJSON {
				out = cmd.ErrOrStderr()
			}
			dir, err := ownDirectory()
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "%s\n\n", demo.Description)
			result, err := demo.Run(cmd.Context(), slog.New(newProgress(out)), os.DirFS(dir))
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), result)
			}
			r := result.Requests
			fmt.Fprintf(out, "\nRequests dropped\n  with offramp  %4d of %d\n  with no hook  %4d of %d\n", r.Dropped, r.Sent, r.DroppedWithoutHook, r.SentWithoutHook)
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the reports and the counts as JSON")
	return cmd
}

// ownDirectory is where route-purge lies, also when this program is reached through a link.
func ownDirectory() (string, error) {
	path, err := os.Executable()
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return filepath.Dir(path), err
}
