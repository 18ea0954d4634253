package scenario

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// outcome is what has become of a scenario's hooks, pods, volumes, load balancers and routes, without the times.
type outcome struct {
	// facts are from the sandbox's journal. A pod that none of them says has gone still runs.
	facts []string
	// putBack are the facts about pods that a controller made after the first scale-in.
	// A crash can lose the count of how often such a pod has been evicted.
	putBack []string
	// statuses are from the function's reports.
	statuses []string
}

// These parts of a name differ from one run to the next.
var (
	worldNumber = regexp.MustCompile(`^i-0[0-9a-f]{8}`)
	podSuffix   = regexp.MustCompile(`-[0-9a-f]+-\d{5}$`)
)

func stableName(name string) string {
	return podSuffix.ReplaceAllString(worldNumber.ReplaceAllString(name, "i-"), "")
}

// stablePod also leaves out a StatefulSet's ordinal, since its pods race each other for their turn.
func stablePod(name string, sets []appsv1.StatefulSet) string {
	for _, set := range sets {
		if strings.HasPrefix(name, set.Name+"-") {
			return set.Name
		}
	}
	return stableName(name)
}

func (s *stage) outcome() (o outcome) {
	sets, err := s.Apps.StatefulSets(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	// Evicting a pod, draining a load balancer and purging are safe to repeat, so a fact counts once.
	seen := map[journal.Fact]bool{}
	for kind, withDetail := range map[journal.Kind]bool{
		journal.Completed: true, journal.Expired: true, journal.Drained: true, journal.Cordoned: false, journal.Labelled: false,
		journal.PodStopping: false, journal.Deleted: false, journal.PodGone: false, journal.Detached: false,
		journal.NoHealthyTarget: false, journal.CommandRan: false,
	} {
		for _, f := range s.Journal.Find(kind, "") {
			fact, line := journal.Fact{Kind: kind, Subject: f.Subject}, stablePod(f.Subject, sets.Items)+": "+string(kind)
			if withDetail {
				fact.Detail, line = f.Detail, line+" "+f.Detail
			}
			switch {
			case seen[fact]:
			case s.isReplacement(f.Subject):
				o.putBack = append(o.putBack, line)
			default:
				o.facts = append(o.facts, line)
			}
			seen[fact] = true
		}
	}
	for _, r := range s.loggedReports() {
		o.statuses = append(o.statuses, fmt.Sprintf("%s: %s", stableName(r.Instance), r.Result))
		if r.Result == report.Closed {
			continue // a successor starts with a heartbeat, and so learns of it at an earlier step
		}
		for _, step := range r.Steps {
			o.statuses = append(o.statuses, fmt.Sprintf("%s: %s %s", stableName(r.Instance), step.Name, step.Status))
		}
	}
	slices.Sort(o.facts)
	slices.Sort(o.putBack)
	slices.Sort(o.statuses)
	o.statuses = slices.Compact(o.statuses)
	return o
}

func (s *stage) isReplacement(pod string) bool {
	bound, scaledIn := s.Journal.Find(journal.PodBound, pod), s.Journal.Find(journal.ScaledIn, "")
	return podSuffix.MatchString(pod) && len(bound) > 0 && len(scaledIn) > 0 && bound[0].At.After(scaledIn[0].At)
}

// loggedReports returns the reports in the log, which has them even where a response does not.
func (s *stage) loggedReports() (reports []report.Report) {
	for line := range strings.Lines(s.log.String()) {
		if strings.Contains(line, `"msg":"departure ended"`) {
			var entry struct{ Report report.Report }
			assert.NoError(s.t, json.Unmarshal([]byte(line), &entry))
			reports = append(reports, entry.Report)
		}
	}
	return reports
}

// compare checks that an interruption has changed nothing.
func (o outcome) compare(t *testing.T, interrupted outcome, way interruption) {
	assert.Equal(t, o.facts, interrupted.facts, "the %s has changed the outcome", way)
	if way == handOver {
		assert.Equal(t, o.putBack, interrupted.putBack, "the hand-over has changed the outcome")
		assert.Equal(t, o.statuses, interrupted.statuses, "the hand-over has changed the report")
	}
}
