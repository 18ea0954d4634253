package scenario

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/offramp/offramp/internal/metrics"
	"github.com/offramp/offramp/internal/routes/summary"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// monitoring is what the template says of metrics. A !Ref reads as the name that it refers to.
type monitoring struct {
	Parameters map[string]struct {
		Default string `yaml:"Default"`
	} `yaml:"Parameters"`
	Resources map[string]struct {
		Type       string `yaml:"Type"`
		Properties struct {
			Alarm alarm  `yaml:",inline"`
			Body  string `yaml:"DashboardBody"`
		} `yaml:"Properties"`
	} `yaml:"Resources"`
}

type alarm struct {
	Name       string `yaml:"AlarmName"`
	Namespace  string `yaml:"Namespace"`
	Metric     string `yaml:"MetricName"`
	Dimensions []struct {
		Name  string `yaml:"Name"`
		Value string `yaml:"Value"`
	} `yaml:"Dimensions"`
	Statistic  string `yaml:"Statistic"`
	Period     int    `yaml:"Period"`
	Periods    int    `yaml:"EvaluationPeriods"`
	Datapoints int    `yaml:"DatapointsToAlarm"`
	Operator   string `yaml:"ComparisonOperator"`
	Threshold  string `yaml:"Threshold"`
	Missing    string `yaml:"TreatMissingData"`
}

func readMonitoring(t *testing.T) (m monitoring) {
	text, err := os.ReadFile(*templatePath)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &m))
	return m
}

// cloudWatch takes the metrics of a stage's function, and judges the template's alarms by them.
type cloudWatch struct {
	*stage
	lines sandbox.Log
	began time.Time
}

func monitored(t *testing.T, test func(*testing.T, *cloudWatch)) {
	virtual(t, func(t *testing.T, s *stage) {
		c := &cloudWatch{stage: s, began: time.Now()}
		s.metrics = &c.lines
		test(t, c)
	})
}

type point struct {
	at    time.Duration
	value float64
}

// series returns the data points of a metric that has exactly these dimensions, as name, value, name...
func (c *cloudWatch) series(name string, dimensions ...string) (points []point) {
	for line := range strings.Lines(c.lines.String()) {
		var members map[string]json.RawMessage
		var meta struct {
			Timestamp         int64
			CloudWatchMetrics []struct {
				Namespace  string
				Dimensions [][]string
				Metrics    []struct{ Name string }
			}
		}
		require.NoError(c.t, json.Unmarshal([]byte(line), &members))
		require.NoError(c.t, json.Unmarshal(members["_aws"], &meta))
		directive := meta.CloudWatchMetrics[0]
		matches := func(set []string) bool {
			var has []string
			for _, key := range set {
				has = append(has, key, strings.Trim(string(members[key]), `"`))
			}
			return slices.Equal(has, dimensions)
		}
		if directive.Namespace == metrics.Namespace && directive.Metrics[0].Name == name && slices.ContainsFunc(directive.Dimensions, matches) {
			p := point{at: time.UnixMilli(meta.Timestamp).Sub(c.began)}
			require.NoError(c.t, json.Unmarshal(members[name], &p.value))
			points = append(points, p)
		}
	}
	return points
}

func (c *cloudWatch) values(m metrics.Metric, by ...string) (values []float64) {
	for _, p := range c.series(m.Name, append([]string{"Cluster", sandbox.Cluster}, by...)...) {
		values = append(values, p.value)
	}
	return values
}

// raises checks that exactly these alarms have gone off, and returns when each first did.
func (c *cloudWatch) raises(want ...string) map[string]time.Duration {
	c.t.Helper()
	m, when, got := readMonitoring(c.t), map[string]time.Duration{}, []string{}
	for id, resource := range m.Resources {
		a := resource.Properties.Alarm
		if a.Namespace != metrics.Namespace {
			continue
		}
		if parameter, ok := m.Parameters[a.Threshold]; ok {
			a.Threshold = parameter.Default
		}
		if at := a.firstRaised(c.t, c.series(a.Metric, a.Dimensions[0].Name, sandbox.Cluster), time.Since(c.began)); at > 0 {
			when[id], got = at, append(got, id)
		}
	}
	assert.ElementsMatch(c.t, want, got)
	return when
}

// firstRaised returns the end of the first period at which enough of the latest ones breach, or zero.
func (a alarm) firstRaised(t *testing.T, points []point, until time.Duration) time.Duration {
	threshold, err := strconv.ParseFloat(a.Threshold, 64)
	require.NoError(t, err)
	if a.Datapoints == 0 {
		a.Datapoints = a.Periods
	}
	period := time.Duration(a.Period) * second
	var breaches []time.Duration
	for end := period; end <= until; end += period {
		var values []float64
		var sum float64
		for _, p := range points {
			if end-period <= p.at && p.at < end {
				values, sum = append(values, p.value), sum+p.value
			}
		}
		breach := a.Missing == "breaching"
		if len(values) > 0 {
			value, knownStatistic := map[string]float64{"Sum": sum, "Minimum": slices.Min(values), "Maximum": slices.Max(values)}[a.Statistic]
			over, knownOperator := map[string]bool{"GreaterThanThreshold": value > threshold, "LessThanThreshold": value < threshold}[a.Operator]
			require.True(t, knownStatistic && knownOperator, a.Name)
			breach = over
		}
		if breach {
			breaches = append(breaches, end)
		}
		if n := len(breaches) - a.Datapoints; n >= 0 && end-breaches[n] < time.Duration(a.Periods)*period {
			return end
		}
	}
	return 0
}

func TestTheTemplateWatchesTheMetricsOfTheCode(t *testing.T) {
	m := readMonitoring(t)
	manual, err := os.ReadFile("../../docs/troubleshooting.md")
	require.NoError(t, err)
	var emitted, published, drawn []string
	for _, metric := range metrics.All {
		emitted = append(emitted, strings.Join(append([]string{metrics.Namespace, metric.Name}, metric.Dimensions()...), " "))
		for _, set := range metric.DimensionSets() {
			published = append(published, strings.Join(append([]string{metrics.Namespace, metric.Name}, set...), " "))
		}
		assert.Contains(t, string(manual), "| `"+metric.Name+"` |")
	}

	alarms := 0
	for id, resource := range m.Resources {
		a := resource.Properties.Alarm
		if resource.Type != "AWS::CloudWatch::Alarm" {
			continue
		}
		alarms++
		require.Len(t, a.Dimensions, 1, id)
		watched := a.Namespace + " " + a.Metric + " " + a.Dimensions[0].Name
		if a.Dimensions[0].Value == "FailedInvocations.QueueName" {
			assert.Equal(t, "AWS/SQS ApproximateNumberOfMessagesVisible QueueName", watched)
		} else {
			assert.Contains(t, published, watched)
			assert.Equal(t, "ClusterName", a.Dimensions[0].Value)
		}
		assert.Contains(t, string(manual), "\n## "+strings.TrimPrefix(a.Name, "${AWS::StackName}-")+"\n")
	}
	assert.Equal(t, 10, alarms)

	var dashboard struct {
		Widgets []struct{ Properties struct{ Metrics [][]string } }
	}
	require.NoError(t, json.Unmarshal([]byte(m.Resources["Dashboard"].Properties.Body), &dashboard))
	for _, widget := range dashboard.Widgets {
		for _, row := range widget.Properties.Metrics {
			assert.Equal(t, "${ClusterName}", row[3])
			name := row[0] + " " + row[1]
			for dimension := range slices.Chunk(row[2:], 2) {
				name += " " + dimension[0]
			}
			drawn = append(drawn, name)
		}
	}
	assert.ElementsMatch(t, emitted, slices.Compact(drawn))
}

func TestAHealthyDepartureIsMeasuredAndRaisesNoAlarm(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		node := c.AddNode(sandbox.NodeSpec{Agent: &cloud.Agent{Run: func(context.Context, string) cloud.Output {
			return cloud.Output{Stdout: summary.Summary{Version: "pretend", Removed: 42}.Line()}
		}}})
		node.AddPods(sandbox.Pod{Name: "slow", Stop: 12 * minute})

		c.send(node.ScaleIn())
		c.tickFor(20 * minute)

		c.raises()
		assert.Equal(t, []float64{1}, c.values(metrics.Departures, "Result", "CONTINUE"))
		assert.InDeltaSlice(t, []float64{720}, c.values(metrics.StepSeconds, "Step", "drain"), 2)
		assert.Equal(t, []float64{42}, c.values(metrics.RoutesPurged))
		assert.Equal(t, []float64{0}, c.values(metrics.PodsForced))
		assert.Equal(t, []float64{0, 0}, c.values(metrics.GroupsWithoutHook))
		if !c.interrupted(handOver, crash) {
			assert.Len(t, c.values(metrics.Ticks), 20, "also those that find a worker at work")
		}
	})
}

func TestOnlyALaunchThatTimesOutRaisesItsAlarm(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.withLaunchHook(nil)
		c.scaleOut(sandbox.Launch{})
		c.tickFor(15 * minute)
		c.raises()

		c.scaleOut(neverJoins)
		c.tickFor(15 * minute)

		assert.InDelta(t, 26*minute, c.raises("LaunchTimeoutAlarm")["LaunchTimeoutAlarm"], float64(minute))
	})
}

func TestABudgetThatGivesWayInTimeRaisesNoAlarm(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.after(5*minute, func() { c.deleteBudget("db-budget") })

		c.send(c.blocked(30 * second).ScaleIn())
		c.tickFor(20 * minute)

		c.raises()
		assert.Contains(t, c.values(metrics.PodsBlocked), 1.0)
	})
}

func TestABlockedDrainRaisesItsAlarmMinutesBeforeABudgetIsBypassed(t *testing.T) {
	for name, test := range map[string]struct {
		grace  time.Duration
		bucket string
	}{"usual": {30 * second, cloud.Bucket}, "forced at half time": {10 * minute, cloud.Bucket}, "alone": {30 * second, ""}} {
		t.Run(name, func(t *testing.T) {
			monitored(t, func(t *testing.T, c *cloudWatch) {
				c.set("STATE_BUCKET="+test.bucket, "DRAIN_TIMEOUT=20m")

				c.send(c.blocked(test.grace).ScaleIn())
				if test.bucket == "" {
					c.invocations.Wait() // without a lease, each tick would run the departure too
					require.NoError(t, c.errors)
					assert.Less(t, c.raises("StalledDrainAlarm", "BlockedDrainAlarm", "ForcedPodAlarm", "TickStoppedAlarm")["BlockedDrainAlarm"], c.at(journal.PodStopping, "db")-3*minute)
					return
				}
				c.tickFor(25 * minute)

				assert.Less(t, c.raises("StalledDrainAlarm", "BlockedDrainAlarm", "ForcedPodAlarm")["BlockedDrainAlarm"], c.at(journal.PodStopping, "db")-3*minute)
				assert.Equal(t, []float64{1}, c.values(metrics.PodsForced))
			})
		})
	}
}

func TestAnAbandonedDepartureRaisesOneAlarmBeforeAndOneAfter(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.abandonOnFailure()
		node := c.blocked(30 * second)

		c.send(node.ScaleIn())
		c.tickFor(20 * minute)

		assert.Less(t, c.raises("StalledDrainAlarm", "BlockedDrainAlarm", "FailedDepartureAlarm")["BlockedDrainAlarm"], c.completed(node)-3*minute)
		assert.Equal(t, []float64{1}, c.values(metrics.Departures, "Result", "ABANDON"))
	})
}

func TestAHookThatClosesUnderUsRaisesTheAlarmOfAFailedDeparture(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		node := c.AddNode()
		node.AddPods(sandbox.Pod{Name: "slow", Stop: 5 * minute})
		c.after(70*second, func() { c.Cloud.CompleteAs(node.Instance, sandbox.Hook) })

		c.send(node.ScaleIn())
		c.tickFor(10 * minute)

		c.raises("FailedDepartureAlarm", "WorkloadHarmedAlarm") // the pod had yet to stop
		assert.Equal(t, []float64{1}, c.values(metrics.Departures, "Result", "CLOSED"))
	})
}

func TestAFailedPurgeIsCountedApart(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.send(c.AddNode(sandbox.NodeSpec{Agent: sandbox.PretendAgent(5 * minute)}).ScaleIn())
		c.tickFor(10 * minute)

		c.raises()
		assert.Equal(t, []float64{1}, c.values(metrics.FailedPurges))
	})
}

func TestAGroupWithoutTheHookRaisesItsAlarm(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.Cloud.PutGroup(cloud.Group{Name: "bare", Tags: sandbox.OwnTags()})
		c.Cloud.PutGroup(cloud.Group{Name: "another-clusters"})

		c.tickFor(10 * minute)

		c.raises("GroupWithoutHookAlarm")
		assert.Equal(t, []float64{1}, c.values(metrics.GroupsWithoutHook))
		assert.Equal(t, 1, c.log.Lines(`"group":"bare"`))
	})
}

func TestHooksThatCannotBeReadCountAsNeitherThereNorMissing(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.Cloud.Intercept(func(call cloud.Call) *cloud.Fault {
			if call.Action == "DescribeLifecycleHooks" {
				return &cloud.Fault{Status: http.StatusServiceUnavailable, Code: "ServiceUnavailable"}
			}
			return nil
		})

		c.tickFor(10 * minute)

		assert.Empty(t, c.values(metrics.GroupsWithoutHook))
		assert.Equal(t, 1, c.log.Lines("could not look for groups without the hook"))
	})
}

func TestAnOutageOfS3RaisesTheAlarmOfAStuckInstanceOnlyIfOneWaits(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		node := c.ordinary()
		c.s3Outage(11*minute + 30*second)
		c.tickFor(6 * minute)
		c.raises()

		c.sendWithRetries(node.ScaleIn())
		c.tickFor(6 * minute)

		assert.Equal(t, 9*minute, c.raises("StuckInstanceAlarm")["StuckInstanceAlarm"])
		assert.Equal(t, 1.0, slices.Max(c.values(metrics.InstancesStuck, "Cause", "BucketFails")))
		c.onlyKeptAlive(node)

		inTheOutage := len(c.values(metrics.InstancesStuck))
		c.tickFor(3 * minute)

		assert.Len(t, c.values(metrics.InstancesStuck), inTheOutage, "the alarm clears")
		c.leftCleanly(node, 7*minute+5*second)
	})
}

func TestHoldsThatCannotBeReadRaiseTheAlarmOfAStuckInstance(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		node := c.AddNode()
		c.hangPath("holds", 0, time.Hour)

		c.send(node.ScaleIn())
		c.tickFor(10 * minute)

		assert.Equal(t, "Terminating:Wait", c.Cloud.State(node.Instance))
		c.raises("StuckInstanceAlarm")
	})
}

func TestADepartureThatKeepsCrashingRaisesTheAlarmOfAStuckInstance(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		node := c.ordinary()
		node.ScaleIn()
		c.putRecord(node, "", `"admitted":"2000-01-01T00:00:00Z","starts":5,`)

		c.tickFor(20 * minute)

		assert.Equal(t, 3*minute, c.raises("StuckInstanceAlarm")["StuckInstanceAlarm"])
		assert.Equal(t, 1.0, slices.Max(c.values(metrics.InstancesStuck, "Cause", "KeepsCrashing")))
		c.onlyKeptAlive(node)
		c.warned(*c.stored(node), "set aside")
		assert.True(t, node.Get().Spec.Unschedulable)

		c.Cloud.CompleteAs(node.Instance, sandbox.Hook)
		c.tickFor(3 * minute)

		assert.Empty(t, c.Cloud.Objects("active/"))
		assert.Len(t, c.Cloud.Objects("history/"), 1)
	})
}

func TestATickThatStopsRaisesItsAlarm(t *testing.T) {
	monitored(t, func(t *testing.T, c *cloudWatch) {
		c.tickFor(10 * minute)
		time.Sleep(10 * minute)

		assert.Equal(t, 15*minute, c.raises("TickStoppedAlarm")["TickStoppedAlarm"])
	})
}
