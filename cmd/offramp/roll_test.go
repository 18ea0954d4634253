package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/refresh"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/journal"
	"github.com/offramp/offramp/internal/sandbox/roll"
)

// fleet is a cluster under traffic, on virtual time, whose nodes are outdated. The function has the template's role and defaults.
type fleet struct {
	*sandbox.World
	*roll.Roll
	t *testing.T
	d deployment
	// result waits for the refresh to be over.
	result func() roll.Result
	invoke func(context.Context, []byte) ([]byte, error)

	mu sync.Mutex
	// calls are the operator's to Auto Scaling.
	calls []url.Values
}

var yes = rollOptions{Options: refresh.Options{Batch: refresh.DefaultBatch}, yes: true}

func withFleet(t *testing.T, nodes int, edit func(*roll.Options), test func(*testing.T, *fleet)) {
	template, err := iam.Load("../../template.yaml")
	require.NoError(t, err)
	o := roll.Fleet(roll.ByCommand)
	o.Nodes, o.Primary, o.NeverJoins, o.LongJob, o.Job = nodes, false, 0, 0, 10*time.Minute
	if edit != nil {
		edit(&o)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Hour)
		f := &fleet{t: t, World: sandbox.New(ctx, sandbox.Options{Fail: func(err error) { t.Error(err) }})}
		f.Cloud.Enforce(template, nil)
		f.Roll = roll.New(f.World, o)
		f.invoke = f.Deploy(sandbox.Process{Settings: f.Roll.Settings(), Metrics: &f.Alarms, Log: slog.New(slog.DiscardHandler)})
		results := make(chan roll.Result, 1)
		go func() {
			result, _ := f.Run(ctx, f.invoke) // the command says how it has ended
			results <- result
		}()
		f.result = sync.OnceValue(func() roll.Result { return <-results })
		t.Cleanup(func() {
			cancel()
			f.result()
			f.Close()
			time.Sleep(time.Minute) // for goroutines that are between two steps
			assert.Empty(t, f.Cloud.Denied())
		})

		operator := f.HandlerOptions(sandbox.Process{Settings: f.Roll.Settings(), Before: f.noteCall})
		operator.AWS.Credentials = credentials.NewStaticCredentialsProvider(cloud.AccessKey, cloud.SecretKey, "")
		settings, err := config.Load(operator.Environ)
		require.NoError(t, err)
		f.d = deployment{aws: *operator.AWS, function: cloud.Function, environ: operator.Environ, settings: settings}
		time.Sleep(time.Minute)
		test(t, f)
	})
}

func (f *fleet) noteCall(req *http.Request) error {
	if cloud.SignedFor(req) != "autoscaling" {
		return nil
	}
	body, err := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	form, _ := url.ParseQuery(string(body))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, form)
	return err
}

func (f *fleet) roll(ctx context.Context, o rollOptions, target, input string) (out string, code int) {
	var text sandbox.Log
	cmd := &cobra.Command{}
	cmd.SetContext(ctx)
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&text)
	cmd.SetErr(&text)
	if err := o.run(cmd, f.d, target, false); err != nil {
		printError(&text, err)
		code = exitFailure
		if exit, ok := errors.AsType[exitError](err); ok {
			code = exit.code
		}
	}
	f.t.Log(text.String())
	return text.String(), code
}

// tickFor keeps the schedule going, whose ticks otherwise end with the refresh.
func (f *fleet) tickFor(d time.Duration) {
	for range d / time.Minute {
		go func() { _, _ = f.invoke(f.t.Context(), sandbox.Tick) }() // the test's end cuts the last one short
		time.Sleep(time.Minute)
	}
}

func (f *fleet) changedNothing() {
	f.t.Helper()
	assert.Empty(f.t, f.Cloud.Calls(func(c cloud.Call) bool { return c.Service == "autoscaling" && c.Writes() }))
}

// checkOperatorsTable checks that the manual names each call to Auto Scaling that the command has made.
func (f *fleet) checkOperatorsTable() {
	manual, err := os.ReadFile("../../docs/permissions.md")
	require.NoError(f.t, err)
	rows := strings.Join(regexp.MustCompile("(?m)^\\| `offramp roll.*").FindAllString(string(manual), -1), "\n")
	for _, call := range f.calls {
		require.Contains(f.t, rows, call.Get("Action")+"`")
	}
}

func TestRollReplacesThirtyNodesAndMovesEachPodOnce(t *testing.T) {
	withFleet(t, 30, nil, func(t *testing.T, f *fleet) {
		out, code := f.roll(t.Context(), rollOptions{Options: yes.Options}, sandbox.Group, "Y\r\n")

		require.Zero(t, code)
		assert.Regexp(t, `(?s)replacing 30 instances.*shop/kafka +3 +move.*will get the launch hook.*Replace 30 instances\?.*Replaced 30 instances, with no harm`, out)
		r := f.result()
		t.Logf("%+v", r)
		assert.Equal(t, 30, r.Replaced)
		assert.Zero(t, r.Early+r.Forced+r.Dropped)
		assert.Positive(t, r.Sent)
		assert.Equal(t, []int{2, 2}, []int{r.FewestWithPDB, r.FewestWithoutPDB})
		assert.Equal(t, []int{6, 6}, []int{r.Jobs, r.JobsFinished})
		assert.Less(t, float64(r.Moves), 1.1*float64(r.Pods))
		f.checkOperatorsTable()

		out, code = f.roll(t.Context(), yes, sandbox.Group, "")
		assert.Zero(t, code)
		assert.Contains(t, out, "has no instance to replace")
	})
}

func TestRollStopsWithTheQuorumWholeAndSaysWhy(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*roll.Options)
		why  string
		// fewest is how many brokers stay ready, and most how many instances may have been replaced.
		fewest, most int
	}{
		"an AMI that never joins": {
			func(o *roll.Options) { o.BadImage = true },
			`offramp-launch-timeout.*Trouble: the launch of i-\w+ timed out: no Node has`, 3, 0,
		},
		"a broker that doesn't come back": {
			func(o *roll.Options) { o.BrokerStaysDown = true },
			`offramp-stalled-drain.*Trouble: i-\w+ is blocked: shop/kafka-\d is kept by a PodDisruptionBudget.*kafka-\d is .*offramp hold --all`, 2, 20,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, 30, tc.edit, func(t *testing.T, f *fleet) {
				out, code := f.roll(t.Context(), yes, sandbox.Group, "")

				assert.Equal(t, exitFindings, code)
				assert.Regexp(t, `(?s)Trouble: the instance refresh has stopped, as Failed.*`+tc.why, out)
				f.tickFor(20 * time.Minute)
				assert.Equal(t, tc.fewest, f.Journal.FewestReady("kafka", roll.Members))
				assert.GreaterOrEqual(t, f.Journal.FewestReady("etcd", roll.Members), 2)
				assert.Empty(t, f.Journal.Find(journal.Deleted, ""))
				staying := 0
				for _, n := range f.Old {
					if f.Cloud.State(n.Instance) == "InService" {
						staying++
						assert.Empty(t, n.Get().Spec.Taints, "the refresh has ended without it")
					}
				}
				assert.GreaterOrEqual(t, staying, 30-tc.most)
			})
		})
	}
}

func TestRollThatIsKilledAndRunAgainAttaches(t *testing.T) {
	withFleet(t, 6, nil, func(t *testing.T, f *fleet) {
		ctx, kill := context.WithTimeout(t.Context(), 12*time.Minute)
		defer kill()
		out, code := f.roll(ctx, yes, sandbox.Group, "")
		require.Equal(t, exitFailure, code)
		require.Contains(t, out, "the roll goes on")
		time.Sleep(5 * time.Minute)

		out, code = f.roll(t.Context(), rollOptions{}, sandbox.Group, "")

		assert.Zero(t, code)
		assert.Regexp(t, `(?s)is under way already.*Replaced 6 instances, with no harm`, out)
		assert.Len(t, f.Cloud.Calls(func(c cloud.Call) bool { return c.Action == "StartInstanceRefresh" }), 1)
	})
}

func TestRollStartsARefreshThatLaunchesFirstAndHasBrakes(t *testing.T) {
	withFleet(t, 3, nil, func(t *testing.T, f *fleet) {
		f.Cloud.Protect(f.Old[2].Instance)
		ctx, kill := context.WithTimeout(t.Context(), time.Minute)
		defer kill()
		o := rollOptions{Options: refresh.Options{Batch: 50}, yes: true, allowHarm: true}

		out, _ := f.roll(ctx, o, sandbox.Group, "")

		assert.Contains(t, out, "replacing 2 instances")
		assert.Contains(t, f.calls, url.Values{
			"Action": {"StartInstanceRefresh"}, "Version": {"2011-01-01"}, "AutoScalingGroupName": {sandbox.Group}, "Strategy": {"Rolling"},
			"Preferences.MinHealthyPercentage": {"100"}, "Preferences.MaxHealthyPercentage": {"150"}, "Preferences.InstanceWarmup": {"90"},
			"Preferences.SkipMatching": {"true"}, "Preferences.AutoRollback": {"false"},
			"Preferences.ScaleInProtectedInstances": {"Ignore"}, "Preferences.StandbyInstances": {"Ignore"},
			"Preferences.AlarmSpecification.Alarms.member.1": {"offramp-stalled-drain"},
			"Preferences.AlarmSpecification.Alarms.member.2": {"offramp-launch-timeout"},
			"Preferences.AlarmSpecification.Alarms.member.3": {"offramp-forced-pod"},
			"Preferences.AlarmSpecification.Alarms.member.4": {"offramp-stuck-instance"},
		})
	})
}

func TestRollChangesNothingWhereItShouldNot(t *testing.T) {
	group := func(edit func(*cloud.Group)) func(*fleet) {
		return func(f *fleet) {
			g := sandbox.DefaultGroup()
			edit(&g)
			f.Cloud.PutGroup(g)
		}
	}
	tag := func(key string) func(*fleet) { return group(func(g *cloud.Group) { g.Tags[key] = "true" }) }
	asks := rollOptions{Options: yes.Options}
	for name, tc := range map[string]struct {
		arrange func(*fleet)
		options rollOptions
		target  string
		code    int
		says    string
	}{
		"a dry run":         {options: rollOptions{Options: yes.Options, dryRun: true, yes: true}, says: "TO REPLACE"},
		"no answer":         {options: asks, code: exitFailure, says: "nothing was changed"},
		"no such group":     {options: yes, target: "typo", code: exitFailure, says: `"typo" is neither a group`},
		"a managed group":   {tag("eks:nodegroup-name"), yes, "", exitFailure, "aws eks update-nodegroup-version --cluster-name demo --nodegroup-name true"},
		"the control plane": {tag("k8s.io/role/control-plane"), yes, "", exitFailure, "kops rolling-update"},
		"an exempt group":   {tag("offramp/ignore"), yes, "", exitFailure, "is exempt"},
		"an exempt instance": {
			func(f *fleet) { f.Cloud.TagInstance(f.Old[1].Instance, map[string]string{"offramp/ignore": "true"}) }, yes, "", exitFailure, "would be terminated with no drain",
		},
		"no hook":             {group(func(g *cloud.Group) { g.Hooks = nil }), yes, "", exitFailure, "offramp enroll demo-workers"},
		"no launches":         {group(func(g *cloud.Group) { g.Suspended = []string{"Launch"} }), yes, "", exitFailure, "Launch suspended"},
		"no launch hook name": {func(f *fleet) { f.d.settings.LaunchHookName = "" }, yes, "", exitFailure, "LaunchHookName=offramp-launch"},
		"a trial mode":        {func(f *fleet) { f.d.settings.Mode = config.Observe }, yes, "", exitFailure, "no node would be drained"},
		"a degraded quorum":   {func(f *fleet) { f.SetHealth("kafka-2", sandbox.Unready) }, yes, "", exitFindings, "would stall at shop/kafka"},
		"one with no PDB":     {func(f *fleet) { f.SetHealth("etcd-2", sandbox.Unready) }, yes, "", exitFindings, "would stall at shop/etcd"},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, 3, nil, func(t *testing.T, f *fleet) {
				if tc.arrange != nil {
					tc.arrange(f)
					time.Sleep(time.Second)
				}
				if tc.target == "" {
					tc.target = sandbox.Group
				}

				out, code := f.roll(t.Context(), tc.options, tc.target, "")

				assert.Equal(t, tc.code, code)
				assert.Contains(t, out, tc.says)
				f.changedNothing()
			})
		})
	}
}

func TestRollOfOneNodeSaysWhatItHasSeenToWork(t *testing.T) {
	withFleet(t, 4, nil, func(t *testing.T, f *fleet) {
		out, code := f.roll(t.Context(), yes, f.Old[0].Name, "")

		assert.Zero(t, code)
		for _, seen := range []string{"EventBridge delivers", "pods are evicted", "the role may deregister", "SSM runs route-purge", "the hook is completed"} {
			assert.Contains(t, out, "Seen to work: "+seen)
		}
		assert.NotContains(t, out, "Not seen")
		assert.Equal(t, "Terminated", f.Cloud.State(f.Old[0].Instance))
		assert.Len(t, f.Journal.Find(journal.ScaledIn, ""), 1)
		f.checkOperatorsTable()
	})
}

func TestPlanOfAGroupTellsOfEachWorkload(t *testing.T) {
	w := deployed(t)
	blockedNode(w).AddPods(sandbox.Pod{Name: "export", Owner: "Job", Annotations: map[string]string{"offramp/wait-for-completion": "true"}})
	w.AddNode()
	w.AddDeployment(1, sandbox.Pod{Name: "api"})
	w.AddStatefulSet(1, sandbox.Pod{Name: "prometheus"})
	w.AddClusterIP("prometheus")
	t.Setenv("COLUMNS", "80")

	got := offramp(t, "plan", "--group", sandbox.Group)

	assert.Equal(t, exitFindings, got.code)
	assert.Regexp(t, `(?s)replacing 2 instances.*shop/db +1 +block.*shop/prometheus +1 +go down.*shop/api +1 +move.*has no preStop`, got.stdout)
	assert.NotRegexp(t, ".{81}", got.stdout+got.stderr)
	var plan report.GroupPlan
	require.NoError(t, json.Unmarshal([]byte(offramp(t, "plan", "--group", sandbox.Group, "-o", "json").stdout), &plan))
	assert.Equal(t, []string{"shop/db"}, plan.With(report.Stalls), "a job that is left to finish has an end")
	assert.Contains(t, offramp(t, "plan", "--group", "typo").stderr, `has no Auto Scaling group "typo"`)
	assert.Equal(t, exitUsage, offramp(t, "plan", "node", "--group", sandbox.Group).code)
}

func TestStatusShowsLaunchesAndNotices(t *testing.T) {
	settings := []string{"LAUNCH_HOOK_NAME=" + sandbox.LaunchHook, "REBALANCE=cordon"}
	w := deployed(t, settings...)
	w.Cloud.PutGroup(sandbox.WithLaunchHook(sandbox.DefaultGroup()))
	noticed := w.AddNode()
	launched, event := w.ScaleOut(sandbox.Launch{Ready: sandbox.Never})
	work(t, w, event, settings...)
	work(t, w, noticed.Rebalance(), settings...)

	shows(t, w, noticed.Instance+" is cordoned, for a rebalance recommendation", "status")
	assert.Regexp(t, launched.Instance+", until .* at most: the Node is not Ready", shows(t, w, "not Ready", "status"))
}

// dozer is a terminal on a laptop that is closed once, when a line matches.
type dozer struct {
	at     *regexp.Regexp
	closed bool
}

func (d *dozer) Write(line []byte) (int, error) {
	if !d.closed && d.at.Match(line) {
		d.closed = true
		time.Sleep(20 * time.Minute)
	}
	return len(line), nil
}

func TestRollDoesNotTakeALaunchThatEndedUnseenToHaveTimedOut(t *testing.T) {
	withFleet(t, 3, nil, func(t *testing.T, f *fleet) {
		terminal := &dozer{at: regexp.MustCompile("waits: (no|the) Node")}
		cmd := &cobra.Command{}
		cmd.SetContext(t.Context())
		cmd.SetOut(terminal)

		assert.NoError(t, yes.run(cmd, f.d, sandbox.Group, false))
		assert.True(t, terminal.closed)
	})
}

// deregistering shows one instance in service as Terminating for a while, as when its group's load balancers drain it before the hook.
type deregistering struct {
	aws.HTTPClient
	until time.Time
}

func (d deregistering) Do(req *http.Request) (*http.Response, error) {
	response, err := d.HTTPClient.Do(req)
	if err != nil || cloud.SignedFor(req) != "autoscaling" || time.Now().After(d.until) {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	edited := *response
	edited.Body = io.NopCloser(bytes.NewReader(bytes.Replace(body, []byte(">InService<"), []byte(">Terminating<"), 1)))
	return &edited, err
}

func TestRollWaitsForAnInstanceThatHasYetToReachTheHook(t *testing.T) {
	withFleet(t, 3, nil, func(t *testing.T, f *fleet) {
		until := time.Now().Add(5 * time.Minute)
		f.d.aws.HTTPClient = deregistering{f.d.aws.HTTPClient, until}
		f.Cloud.BeginRefresh(cloud.RefreshSpec{Group: sandbox.Group})
		time.AfterFunc(time.Minute, func() { f.Cloud.EndRefresh(sandbox.Group, "Successful", "") })

		f.roll(t.Context(), yes, sandbox.Group, "")

		assert.WithinRange(t, time.Now(), until, until.Add(time.Minute))
	})
}

func TestRollOfAnInstanceThatIsNotInServiceFails(t *testing.T) {
	withFleet(t, 3, nil, func(t *testing.T, f *fleet) {
		f.Cloud.PutGroup(sandbox.WithLaunchHook(sandbox.DefaultGroup()))
		launching, _ := f.ScaleOut(sandbox.Launch{Ready: sandbox.Never})
		time.Sleep(time.Second)

		out, code := f.roll(t.Context(), yes, launching.Instance, "")

		assert.Equal(t, exitFailure, code)
		assert.Contains(t, out, "Pending:Wait")
	})
}
