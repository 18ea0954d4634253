package metrics

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/report"
)

func TestALineIsInTheEmbeddedFormatAndOutsideTextStaysText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder

		New(&out, "prod").emit(StepSeconds, 1.5, labels{Step: "drain", Instance: "i-1\"}\n"})

		assert.Equal(t, 1, strings.Count(out.String(), "\n"))
		assert.JSONEq(t, `{
			"_aws": {"Timestamp": 946684800000, "CloudWatchMetrics": [{
				"Namespace": "offramp", "Dimensions": [["Cluster", "Step"]], "Metrics": [{"Name": "StepSeconds", "Unit": "Seconds"}]
			}]},
			"Cluster": "prod", "Step": "drain", "instance": "i-1\"}\n", "StepSeconds": 1.5
		}`, out.String())
	})
}

func TestWhichDeparturesHaveFailed(t *testing.T) {
	for step, want := range map[report.Name]bool{
		report.Cordon: false, report.Drain: true, report.Volumes: true, report.Balancers: true, report.Purge: false, report.Complete: true,
	} {
		r := report.New("i-1", "workers")
		r.Result, r.Step(step).Status = report.Continue, report.TimedOut
		assert.Equal(t, want, failed(r), step)
	}
	for result, want := range map[report.Result]bool{report.Continue: false, report.Abandon: true, report.Closed: true, "": true} {
		assert.Equal(t, want, failed(report.Report{Result: result}), result)
	}
}
