// Package metrics writes CloudWatch metrics in the embedded format: lines of JSON
// that CloudWatch takes out of the function's log, so that they need no call and no permission.
package metrics

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"
)

// Namespace has all of offramp's metrics.
const Namespace = "offramp"

// Metric is a name that the alarms and the dashboard may rely on.
type Metric struct {
	Name, Unit string
	// By is the dimension that it has besides Cluster, if any.
	By string
	// Total also publishes it without that dimension, since an alarm watches one series.
	Total bool
}

// Dimensions returns the names of the metric's dimensions.
func (m Metric) Dimensions() []string {
	if m.By == "" {
		return []string{"Cluster"}
	}
	return []string{"Cluster", m.By}
}

// DimensionSets returns each set of dimensions under which the metric is published.
func (m Metric) DimensionSets() [][]string {
	if m.Total {
		return [][]string{m.Dimensions(), {"Cluster"}}
	}
	return [][]string{m.Dimensions()}
}

// All has every metric. A test holds the dashboard and the manual to it.
var All []Metric

func define(m Metric) Metric {
	All = append(All, m)
	return m
}

// The metrics. The manual says what each counts.
var (
	Departures          = define(Metric{Name: "Departures", Unit: "Count", By: "Result"})
	FailedDepartures    = define(Metric{Name: "FailedDepartures", Unit: "Count"})
	FailedPurges        = define(Metric{Name: "FailedPurges", Unit: "Count"})
	StepSeconds         = define(Metric{Name: "StepSeconds", Unit: "Seconds", By: "Step"})
	PodsBlocked         = define(Metric{Name: "PodsBlocked", Unit: "Count"})
	SecondsLeft         = define(Metric{Name: "SecondsLeft", Unit: "Seconds"})
	SecondsStalled      = define(Metric{Name: "SecondsStalled", Unit: "Seconds"})
	InstancesStuck      = define(Metric{Name: "InstancesStuck", Unit: "Count", By: "Cause", Total: true})
	WorkloadsHarmed     = define(Metric{Name: "WorkloadsHarmed", Unit: "Count"})
	PodsForced          = define(Metric{Name: "PodsForced", Unit: "Count"})
	PodsForcedByTimeout = define(Metric{Name: "PodsForcedByTimeout", Unit: "Count"})
	RoutesPurged        = define(Metric{Name: "RoutesPurged", Unit: "Count"})
	Ticks               = define(Metric{Name: "Ticks", Unit: "Count"})
	GroupsWithoutHook   = define(Metric{Name: "GroupsWithoutHook", Unit: "Count"})
	LaunchSeconds       = define(Metric{Name: "LaunchSeconds", Unit: "Seconds", By: "Result"})
	LaunchTimeouts      = define(Metric{Name: "LaunchTimeouts", Unit: "Count", By: "Cause", Total: true})
	FailedNotifications = define(Metric{Name: "FailedNotifications", Unit: "Count"})
)

// Emitter writes one cluster's metrics. A nil Emitter writes nothing.
type Emitter struct {
	cluster string
	mu      sync.Mutex
	out     io.Writer
}

// New returns an Emitter that writes each line in one call, or nil if out is nil.
func New(out io.Writer, cluster string) *Emitter {
	if out == nil {
		return nil
	}
	return &Emitter{out: out, cluster: cluster}
}

// labels are the members of a line besides its value.
type labels struct {
	Result string `json:",omitempty"`
	Step   string `json:",omitempty"`
	Cause  string `json:",omitempty"`
	// Instance leads from a data point to its cause. As a dimension, each would be billed as a new metric.
	Instance string `json:"instance,omitempty"`
}

type line struct {
	AWS     metadata `json:"_aws"`
	Cluster string
	labels
}

type metadata struct {
	Timestamp         int64
	CloudWatchMetrics []directive
}

type directive struct {
	Namespace  string
	Dimensions [][]string
	Metrics    []definition
}

type definition struct{ Name, Unit string }

func (e *Emitter) emit(m Metric, value float64, l labels) {
	if e == nil {
		return
	}
	object, _ := json.Marshal(line{Cluster: e.cluster, labels: l, AWS: metadata{ // strings and an integer: it cannot fail
		Timestamp:         time.Now().UnixMilli(),
		CloudWatchMetrics: []directive{{Namespace, m.DimensionSets(), []definition{{m.Name, m.Unit}}}},
	}})
	e.mu.Lock()
	defer e.mu.Unlock()
	// The value's key is the metric's name, so no struct can have it. A lost line must not harm a departure.
	_, _ = fmt.Fprintf(e.out, "%s,%q:%s}\n", object[:len(object)-1], m.Name, strconv.FormatFloat(value, 'f', -1, 64))
}
