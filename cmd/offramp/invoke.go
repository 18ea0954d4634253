package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/event"
)

func newInvoke(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "invoke EVENT.json",
		Short: "Run the function's handler here, on one event",
		Long: `Run the function's handler here, on one event ("-" reads it from standard input).

Settings come from the environment, as they do in Lambda. Progress goes to
standard error, and the response to standard output.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			payload, err := readEvent(cmd, args[0])
			if err != nil {
				return err
			}
			cfg, err := g.aws(cmd.Context())
			if err != nil {
				return err
			}
			h, err := handler.New(cmd.Context(), handler.Options{Environ: os.Environ(), AWS: &cfg, Local: true, Log: slog.New(newProgress(cmd.ErrOrStderr()))})
			if err != nil {
				return err
			}
			response, err := h.Handle(cmd.Context(), payload)
			if err != nil && len(response.Departures) == 0 {
				return err
			}
			if printErr := printJSON(cmd.OutOrStdout(), response); err == nil {
				err = printErr
			}
			if n := len(response.BatchItemFailures); err == nil && n > 0 {
				err = fmt.Errorf("%d of the batch's messages failed", n)
			}
			return err
		},
	}
}

// readEvent reads no more than it takes to know that an event is too large.
func readEvent(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	return io.ReadAll(io.LimitReader(in, event.MaxSize+1))
}

// loadEnvFile sets the process's own environment, where the AWS SDK looks too.
func loadEnvFile(path string) error {
	if path == "" {
		return nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	environ, err := config.ParseEnvFile(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("%s: %q: %w", path, name, err)
		}
	}
	return nil
}
