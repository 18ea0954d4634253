package main

import (
	"errors"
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
	var deployed bool
	cmd := &cobra.Command{
		Use:   "invoke EVENT.json",
		Short: "Run the function's handler on one event",
		Long: `Run the function's handler here, on one event ("-" reads it from standard input).

Settings come from the environment, as they do in Lambda. Progress goes to
standard error, and the response to standard output. It keeps no record and sees
no hold. With --deployed, the deployed function gets the event, and does both.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			payload, err := readEvent(cmd, args[0])
			if err != nil {
				return err
			}
			invoke := invokeHere
			if deployed {
				invoke = invokeDeployed
			}
			response, err := invoke(cmd, g, payload)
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
	cmd.Flags().BoolVar(&deployed, "deployed", false, "send the event to the deployed function")
	return cmd
}

func invokeHere(cmd *cobra.Command, g *globals, payload []byte) (handler.Response, error) {
	cfg, err := g.aws(cmd.Context())
	if err != nil {
		return handler.Response{}, err
	}
	log := slog.New(newProgress(cmd.ErrOrStderr()))
	h, err := handler.New(cmd.Context(), handler.Options{Environ: os.Environ(), AWS: &cfg, Local: true, Log: log})
	if err != nil {
		return handler.Response{}, err
	}
	if os.Getenv("STATE_BUCKET") != "" {
		log.Info("running here, with no record for status or history, and no hold: --deployed has both")
	}
	return h.Handle(cmd.Context(), payload)
}

func invokeDeployed(cmd *cobra.Command, g *globals, payload []byte) (handler.Response, error) {
	d, err := g.deployment(cmd.Context())
	if err != nil {
		return handler.Response{}, err
	}
	if d.function == "" {
		return handler.Response{}, errors.New("CLUSTER_NAME is set, so no function was looked for: give --stack or --function")
	}
	const waiting = "%s: waiting for the function %s to respond. Meanwhile, offramp status shows what it does."
	_ = printText(cmd.ErrOrStderr(), fmt.Sprintf(waiting, d.heading(), d.function))
	return d.invoke(cmd.Context(), payload)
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
