package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/demo"
	"github.com/offramp/offramp/internal/text"
)

// served says how to reach a sandbox.
type served struct {
	Endpoint   string `json:"endpoint"`
	Instance   string `json:"instance"`
	Node       string `json:"node"`
	Event      string `json:"event"`
	Kubeconfig string `json:"kubeconfig"`
	EnvVars    string `json:"env_vars"`
	// SAMEndpoint and SAMEnvVars are for a container, and are set only if one can reach the sandbox.
	SAMEndpoint string `json:"sam_endpoint,omitempty"`
	SAMEnvVars  string `json:"sam_env_vars,omitempty"`
}

func newSandbox(g *globals) *cobra.Command {
	var dir, listen, hostname string
	scenario := demo.Manual
	var names, summaries []string
	for _, s := range demo.Scenarios {
		names = append(names, s.Name)
		summaries = append(summaries, fmt.Sprintf("  %-8s %s", s.Name, s.Summary))
	}
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Serve a pretend account and cluster on loopback, to try the other commands on",
		Long: "Serve a pretend account and cluster on loopback, with the function deployed in\n" +
			"it, to try the other commands and kubectl on. The scenarios are:\n\n" + strings.Join(summaries, "\n"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			access, err := parseContainerAccess(listen, hostname)
			if err != nil {
				return exitError{err, exitUsage}
			}
			if access.wanted() && scenario.Name != demo.Manual.Name {
				return exitError{errors.New("--listen and --hostname are for invoking the function yourself: leave out --scenario"), exitUsage}
			}
			if dir != "" {
				err = os.MkdirAll(dir, 0o700)
			} else if dir, err = os.MkdirTemp("", "offramp-sandbox-"); err == nil {
				defer os.Remove(dir)
			}
			if err != nil {
				return err
			}
			if dir, err = filepath.Abs(dir); err != nil {
				return err
			}
			return serveSandbox(cmd, g, scenario, dir, access)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the `directory` for event.json, kubeconfig and env.json (default a temporary one)")
	cmd.Flags().StringVar(&listen, "listen", "",
		"for sam local invoke, an `address` of this machine to serve on as well, such as Docker's 172.17.0.1; whoever reaches it can use the sandbox")
	cmd.Flags().StringVar(&hostname, "hostname", "",
		"for sam local invoke, the `name` by which a container knows this machine, such as host.docker.internal (default the address)")
	cmd.Flags().Func("scenario", "the `name` of what to rehearse (default "+demo.Manual.Name+")", func(value string) (err error) {
		scenario, err = demo.FindScenario(value)
		return err
	})
	_ = cmd.RegisterFlagCompletionFunc("scenario", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.MarkFlagDirname("dir")
	return cmd
}

func serveSandbox(cmd *cobra.Command, g *globals, scenario demo.Scenario, dir string, access containerAccess) error {
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	stage := demo.NewStage(ctx, scenario, fail)
	defer stage.Close()
	if ctx.Err() != nil {
		return whyEnded(ctx, cmd)
	}

	s := served{
		Endpoint: stage.Endpoint, Instance: stage.Node.Instance, Node: stage.Node.Name,
		Event: filepath.Join(dir, "event.json"), Kubeconfig: filepath.Join(dir, "kubeconfig"), EnvVars: filepath.Join(dir, "env.json"),
	}
	files := map[string][]byte{s.Event: stage.Event, s.Kubeconfig: stage.ServeKubectl(), s.EnvVars: stage.EnvFile()}
	if access.wanted() {
		endpoint, envFile, err := access.expose(stage)
		if err != nil {
			return err
		}
		s.SAMEndpoint = endpoint
		s.SAMEnvVars = filepath.Join(dir, "sam-env.json")
		files[s.SAMEnvVars] = envFile
	}
	for path, data := range files {
		if err := writeNew(path, data); err != nil {
			return err
		}
		// The files name ports that anything may take once the sandbox has ended.
		defer os.Remove(path)
	}

	out := cmd.OutOrStdout()
	if g.json() {
		if err := printJSON(out, s); err != nil {
			return err
		}
		out = cmd.ErrOrStderr()
	}
	if scenario.Name == demo.Manual.Name {
		stage.Try = append(stage.Try, "offramp invoke --deployed "+shellWord(s.Event), "offramp report")
	}
	s.introduce(out, stage)
	if scenario.Name == demo.Manual.Name {
		access.introduce(out, s)
	}
	fmt.Fprint(out, "What happens in the sandbox follows, with times in UTC. Ctrl-C ends it.\n\n")
	stage.Play(ctx, func(e demo.Entry) { printEntry(out, e.At.UTC().Format(time.TimeOnly), e) })
	return whyEnded(ctx, cmd)
}

// whyEnded is nil after an interrupt, which is how a sandbox is meant to end.
func whyEnded(ctx context.Context, cmd *cobra.Command) error {
	if cmd.Context().Err() == nil {
		return context.Cause(ctx)
	}
	return nil
}

func printEntry(w io.Writer, at string, e demo.Entry) {
	indent := strings.Repeat(" ", len(at)+2)
	lines := text.Wrap(at+"  ", e.Text, indent+"  ", width(w))
	for _, detail := range e.Details {
		lines = append(lines, text.Wrap(indent+"| ", detail, indent+"|   ", width(w))...)
	}
	_ = printLines(w, lines)
}

// writeNew never replaces a file: one named kubeconfig may well be somebody's real one.
func writeNew(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already: remove it, or give another --dir", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func (s served) introduce(w io.Writer, stage *demo.Stage) {
	_ = printText(w, fmt.Sprintf("Serving a pretend AWS account at %s, with the cluster %s.", s.Endpoint, sandbox.Cluster))
	_ = printText(w, stage.Situation)
	fmt.Fprint(w, "\nIn another terminal:\n\n")
	fmt.Fprintf(w, "  export OFFRAMP_ENV_VARS=%s\n  export KUBECONFIG=%s\n", shellWord(s.EnvVars), shellWord(s.Kubeconfig))
	fmt.Fprintf(w, "  %s\n\n", strings.Join(stage.Try, "\n  "))
}
