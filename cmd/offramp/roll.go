package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/caarlos0/env/v11"
	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/enroll"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
)

// harmAlarm is the end of the name of the alarm that --allow-harm leaves out.
const harmAlarm = "-workload-harmed"

type rollOptions struct {
	refresh.Options
	dryRun, yes, allowHarm bool
}

// roller replaces instances, and follows that. The function does the work, so it may be stopped at any time.
type roller struct {
	rollOptions
	deployment
	cmd    *cobra.Command
	bucket *store.Store
	api    *autoscaling.Client
	// out gets the text. With -o json that is standard error.
	out  io.Writer
	json bool
}

func newRoll(g *globals) *cobra.Command {
	var o rollOptions
	cmd := &cobra.Command{
		Use:   "roll GROUP|INSTANCE|NODE",
		Short: "Replace a group's outdated instances, or one instance",
		Long: `Replace the outdated instances of an Auto Scaling group by an instance refresh,
which stops at a stuck drain, a launch that times out, or harm to a workload.
Or replace one instance, which also tests a new installation.

It shows the plan, asks, and follows the roll. Ctrl-C stops only the following:
run it again to go on.`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if o.Batch < 1 || o.Batch > 100 {
				return errors.New("--batch must be a percentage from 1 to 100")
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := g.deployment(cmd.Context())
			if err != nil {
				return err
			}
			return o.run(cmd, d, strings.TrimSpace(args[0]), g.json())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVarP(&o.yes, "yes", "y", false, "don't ask")
	flags.BoolVar(&o.All, "all", false, "replace the instances that match the group's launch template too")
	flags.IntVar(&o.Batch, "batch", refresh.DefaultBatch, "the `percentage` of the group to replace at once")
	flags.BoolVar(&o.allowHarm, "allow-harm", false, "go on when a workload is harmed, such as a single replica that can't surge")
	return cmd
}

func (o rollOptions) run(cmd *cobra.Command, d deployment, target string, json bool) (err error) {
	r := roller{rollOptions: o, deployment: d, cmd: cmd, api: autoscaling.NewFromConfig(d.aws), out: cmd.OutOrStdout(), json: json}
	if json {
		r.out = cmd.ErrOrStderr()
	}
	if d.settings.Mode != config.Act {
		return fmt.Errorf("MODE is %s, so no node would be drained", d.settings.Mode)
	}
	if r.bucket, err = d.store(cmd.Context()); err != nil {
		return err
	}
	groups, err := d.hooks().Groups(cmd.Context())
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(groups, func(g hook.Group) bool { return g.Name == target }); i >= 0 {
		return r.rollGroup(groups[i])
	}
	return r.rollInstance(groups, target)
}

func (r roller) rollGroup(g hook.Group) error {
	ctx := r.cmd.Context()
	if name := g.Tags["eks:nodegroup-name"]; name != "" {
		return fmt.Errorf("EKS manages %s, and rolls it itself. Run:\naws eks update-nodegroup-version --cluster-name %s --nodegroup-name %s",
			g.Name, r.settings.ClusterName, shellWord(name))
	}
	latest, err := refresh.Read(ctx, r.api, g.Name, "")
	if err != nil {
		return err
	}
	if latest.UnderWay() {
		_ = printText(r.out, fmt.Sprintf("%s: an instance refresh of %s is under way already.", r.heading(), g.Name))
		if r.dryRun {
			return nil
		}
		return r.followRefresh(g.Name, latest)
	}
	if err := r.checkGroup(g); err != nil {
		return err
	}
	addLaunchHook, err := r.launchHook(g)
	if err != nil {
		return err
	}
	plan, err := r.planGroup(ctx, g.Name, r.Options)
	if err != nil {
		return err
	}
	if err := r.showPlan(plan, addLaunchHook != nil); err != nil || r.dryRun || len(plan.Instances) == 0 {
		return err
	}
	if err := r.confirm("Replace " + report.Count(len(plan.Instances), "instance") + "?"); err != nil {
		return err
	}
	if addLaunchHook != nil {
		if err := addLaunchHook(); err != nil {
			return err
		}
	}
	r.Alarms = r.alarms()
	began := time.Now()
	id, err := refresh.Start(ctx, r.api, g.Name, r.Options)
	if err != nil {
		return err
	}
	return r.followRefresh(g.Name, refresh.Refresh{ID: id, Began: began})
}

// checkGroup refuses a group whose instances would not be drained, or not be replaced.
func (r roller) checkGroup(g hook.Group) error {
	switch h, err := r.hooks().Hook(r.cmd.Context(), g.Name); {
	case err != nil:
		return err
	case g.Tags.Ignored():
		return fmt.Errorf("%s is exempt from offramp, so its nodes would not be drained", g.Name)
	case g.Tags.ControlPlane():
		return fmt.Errorf("%s is in the control plane, where a new instance needs the old one's volumes. Run: kops rolling-update cluster",
			g.Name)
	case g.CannotLaunch:
		return fmt.Errorf("%s has the process Launch suspended, so no new instance would come", g.Name)
	case h == nil:
		return fmt.Errorf("%s has no hook %s, so its nodes would not be drained. Run:\nofframp enroll %s%s",
			g.Name, r.settings.HookName, shellWord(g.Name), r.flags)
	}
	return nil
}

// launchHook returns a function that adds the launch hook, or nil if the group has it.
// Without that hook, a refresh would terminate the old nodes whether or not the new ones join.
func (r roller) launchHook(g hook.Group) (add func() error, err error) {
	if len(r.alarms()) == 0 {
		return nil, errors.New("the function has no REFRESH_ALARMS, so nothing would stop a roll: deploy this release's template or module")
	}
	ctx, client := r.cmd.Context(), enroll.Client{API: r.api, Settings: r.settings, Launch: true}
	groups, err := client.Groups(ctx, []string{g.Name})
	switch {
	case err != nil:
		return nil, err
	case groups[0].Hook != nil:
		return nil, nil
	case groups[0].Owner != "":
		return nil, fmt.Errorf("%s needs the launch hook, which its owner has to add. To see how, run:\nofframp enroll --launch %s%s",
			g.Name, shellWord(g.Name), r.flags)
	}
	return func() error {
		_, err := client.Add(ctx, &groups[0])
		return err
	}, nil
}

// alarms are those that stop a refresh. The deployment names them in a variable of the function.
func (r roller) alarms() []string {
	names := strings.Fields(env.ToMap(r.environ)["REFRESH_ALARMS"])
	return slices.DeleteFunc(names, func(name string) bool { return r.allowHarm && strings.HasSuffix(name, harmAlarm) })
}

func (r roller) showPlan(plan report.GroupPlan, addsLaunchHook bool) error {
	var errs []error
	if r.json && (r.dryRun || len(plan.Instances) == 0) {
		errs = append(errs, printJSON(r.cmd.OutOrStdout(), plan))
	}
	if len(plan.Instances) == 0 {
		const why = "Those that are in Standby, are protected from scale-in or, without --all, match its launch template are passed over."
		errs = append(errs, printText(r.out, fmt.Sprintf("%s: %s has no instance to replace. %s", r.heading(), plan.Group, why)))
		return errors.Join(errs...)
	}
	errs = append(errs, printGroupPlan(r.out, r.heading(), plan))
	rows := [][]string{{"TO REPLACE", "NODE"}}
	for _, i := range plan.Instances {
		rows = append(rows, []string{i.Instance, i.Node})
	}
	errs = append(errs, printSection(r.out, rows))
	if down := plan.With(report.GoesDown); len(down) > 0 && !r.allowHarm {
		printWarnings(r.out, "the roll will stop when "+report.List(down)+" goes down, unless you give --allow-harm")
	}
	if addsLaunchHook {
		fmt.Fprintln(r.out)
		errs = append(errs, printText(r.out, "The group will get the launch hook "+r.settings.LaunchHookName+
			", which holds each new instance until its Node can take pods."))
	}
	return errors.Join(append(errs, stallError(plan))...)
}

func (r roller) confirm(question string) error {
	if r.yes {
		return nil
	}
	return confirm(r.cmd, question)
}
