package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/enroll"
	"github.com/offramp/offramp/internal/text"
)

type enrollOptions struct {
	enroll.Client
	all, remove bool
	print       enroll.Owner
}

// enrollment is what enroll prints.
type enrollment struct {
	DryRun bool          `json:"dry_run"`
	Groups []groupResult `json:"groups"`
	// Declarations has the hooks that Terraform or Cluster API has to create, each in that tool's form.
	Declarations map[enroll.Owner]string `json:"declarations,omitempty"`
}

type groupResult struct {
	enroll.Group
	Outcome enroll.Outcome `json:"outcome,omitempty"`
	Error   string         `json:"error,omitempty"`
}

func newEnroll(g *globals) *cobra.Command {
	var o enrollOptions
	cmd := &cobra.Command{
		Use:   "enroll [GROUP...]",
		Short: "Show the cluster's Auto Scaling groups, and put the hook on them",
		Long: `Put the hook on the named Auto Scaling groups, or with --all on each of the cluster's.
With neither, show the groups and change nothing.

A group that is tagged as Terraform's or Cluster API's is not changed: its hook is
printed in that tool's form. A control-plane group gets the hook only if it is named.

With --launch, all this is about the launch hook, which holds a new instance until its
Node can take pods. The function needs a LAUNCH_HOOK_NAME for that.`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, names []string) error {
			switch {
			case o.all && len(names) > 0:
				return errors.New("give either groups or --all")
			case o.remove && o.print != "":
				return errors.New("give either --remove or --print")
			case (o.remove || o.DryRun) && !o.all && len(names) == 0:
				return errors.New("name the groups, or give --all")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, names []string) error { return o.run(cmd, g, names) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.all, "all", false, "act on each of the cluster's groups")
	flags.BoolVar(&o.DryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVar(&o.remove, "remove", false, "take the hook off, unless an instance is waiting on it")
	flags.BoolVar(&o.Launch, "launch", false, "act on the launch hook, in place of the terminate hook")
	flags.Func("print", "change nothing, and print the hook in this `form`: terraform or cluster-api", func(value string) (err error) {
		o.print, err = enroll.ParseOwner(value)
		return err
	})
	const timeoutUsage = "the hook's heartbeat timeout, a `duration` (default 300s, or the hook's own if that is safe)"
	flags.Func("heartbeat-timeout", timeoutUsage, func(value string) (err error) {
		o.Timeout, err = enroll.ParseTimeout(value)
		return err
	})
	forms := []string{string(enroll.Terraform), string(enroll.ClusterAPI)}
	_ = cmd.RegisterFlagCompletionFunc("print", cobra.FixedCompletions(forms, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o enrollOptions) run(cmd *cobra.Command, g *globals, names []string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	d, err := g.deployment(ctx)
	if err != nil {
		return err
	}
	o.API = autoscaling.NewFromConfig(d.aws)
	o.Settings = d.settings
	groups, err := o.groups(ctx, d, names)
	if err != nil {
		return err
	}

	change := o.Add
	if o.remove {
		change = o.Remove
	}
	e := enrollment{DryRun: o.DryRun, Declarations: map[enroll.Owner]string{}}
	declare := map[enroll.Owner][]enroll.Group{}
	var failures []error
	for _, group := range groups {
		r := groupResult{Group: group}
		switch {
		case group.ControlPlane && group.Hook == nil && len(names) == 0 && !o.remove:
			r.Outcome = enroll.PassedOver
		case o.print != "":
			declare[o.print] = append(declare[o.print], group)
		case o.all || len(names) > 0:
			if r.Outcome, err = change(ctx, &r.Group); err != nil {
				r.Error = err.Error()
				failures = append(failures, fmt.Errorf("%s: %w", text.Line(r.Name), err))
			}
			if r.Outcome == enroll.LeftToOwner && !o.remove {
				declare[r.Owner] = append(declare[r.Owner], group)
			}
		}
		e.Groups = append(e.Groups, r)
	}
	for owner, groups := range declare {
		e.Declarations[owner] = owner.Declare(groups)
	}

	switch {
	case g.json():
		err = printJSON(out, e)
	case o.print != "":
		_, err = io.WriteString(out, e.Declarations[o.print])
	default:
		err = errors.Join(printText(out, d.heading()), e.print(out))
	}
	err = errors.Join(append(failures, err)...)
	if err == nil && slices.ContainsFunc(e.Groups, func(r groupResult) bool { return r.Outcome == enroll.LeftToOwner }) {
		return exitError{errors.New("some groups were left to their owners: make the change in those tools' files"), exitFindings}
	}
	return err
}

// groups returns those to act on. A removal from all includes the exempt ones that
// have the hook, which would otherwise delay their terminations once the function has gone.
func (o enrollOptions) groups(ctx context.Context, d deployment, names []string) ([]enroll.Group, error) {
	groups, err := o.Groups(ctx, names)
	if err != nil || !o.all || !o.remove {
		return groups, err
	}
	tagged, err := d.hooks().Groups(ctx)
	var exempt []string
	for _, g := range tagged {
		if g.Tags.Ignored() {
			exempt = append(exempt, g.Name)
		}
	}
	if err != nil || len(exempt) == 0 {
		return groups, err
	}
	more, err := o.Groups(ctx, exempt)
	return append(groups, slices.DeleteFunc(more, func(g enroll.Group) bool { return g.Hook == nil })...), err
}

func (e enrollment) print(w io.Writer) error {
	rows := [][]string{{"GROUP", "OWNER", "HOOK", "STATE"}}
	for _, r := range e.Groups {
		has := "-"
		if r.Hook != nil {
			has = hookSummary(*r.Hook)
		}
		rows = append(rows, []string{r.Name, cmp.Or(string(r.Owner), "-"), has, r.state(e.DryRun)})
	}
	err := printTable(w, rows)
	for _, owner := range []enroll.Owner{enroll.Terraform, enroll.ClusterAPI} {
		if declaration := e.Declarations[owner]; declaration != "" {
			fmt.Fprint(w, "\n", declaration)
		}
	}
	return err
}

func (r groupResult) state(dryRun bool) string {
	switch {
	case dryRun && r.Outcome == enroll.Removed:
		return "would be removed"
	case dryRun && (r.Outcome == enroll.Added || r.Outcome == enroll.Updated):
		return fmt.Sprintf("would be %s: %s", r.Outcome, hookSummary(r.Wanted))
	case r.Outcome != "":
		return string(r.Outcome)
	case r.Enrolled():
		return "enrolled"
	case r.Hook == nil:
		return "not enrolled"
	}
	return "should be " + hookSummary(r.Wanted)
}

func hookSummary(h enroll.Hook) string {
	return fmt.Sprintf("%s, %ds, %s", h.Name, h.TimeoutSeconds, h.DefaultResult)
}
