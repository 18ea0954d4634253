package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestHoldAndRelease(t *testing.T) {
	for _, release := range [][]string{{"release", "--all"}, {"release", "--now"}} {
		t.Run(strings.Join(release, " "), func(t *testing.T) {
			w := deployed(t, "ROUTE_PURGE_DOCUMENT=")
			node := w.AddNode()
			assert.Contains(t, offramp(t, "hold", "--all").stdout, "any departure to come")
			work(t, w, node.ScaleIn())
			w.Until("the record to name the Node", func() bool {
				return strings.Contains(string(w.Cloud.Objects("active/")["active/"+node.Instance+".json"]), node.Name)
			})

			assert.Contains(t, offramp(t, "hold", node.Name).stdout, node.Instance+"  held, at most until the hook's global timeout at ")
			assert.Contains(t, offramp(t, "release", node.Instance).stderr, "every instance is held")
			assert.Empty(t, w.Journal.Find(journal.Completed, ""))

			if release[1] == "--now" {
				shows(t, w, "drained: no pod", "status") // so that there is nothing to ask about
				release = append(release, node.Instance)
			}
			got := offramp(t, release...)
			assert.Zero(t, got.code, got.stderr)
			w.Until("the completion", func() bool { return len(w.Journal.Find(journal.Completed, "")) == 1 })
			assert.Empty(t, w.Cloud.Objects("holds/i-"))
		})
	}
}

func TestHoldRefusesWhatItCannotPlace(t *testing.T) {
	w := deployed(t)
	assert.Equal(t, exitUsage, offramp(t, "hold").code)
	assert.Contains(t, offramp(t, "hold", "../lease.json").stderr, "neither an instance id nor")
	assert.Contains(t, offramp(t, "hold", "all").stderr, "neither an instance id nor")
	assert.Empty(t, w.Cloud.Objects(""))
}

func TestAMistypedInstanceIsRefused(t *testing.T) {
	w := deployed(t)
	w.AddNode()
	for _, command := range []string{"hold", "plan", "drain"} {
		got := offramp(t, command, "i-0123456789abcdeff")
		assert.Equal(t, exitFailure, got.code, command)
		assert.Contains(t, got.stderr, "i-0123456789abcdeff has neither a Node nor a group in the cluster demo")
	}
	assert.Empty(t, w.Cloud.Objects("holds/"))
}

func TestANodeCanBeHeldBeforeItDeparts(t *testing.T) {
	w := deployed(t)
	node := w.AddNode()

	assert.Contains(t, offramp(t, "hold", node.Name).stdout, node.Instance+"  held from the start of any departure to come, until released")
	assert.Contains(t, offramp(t, "status").stdout, "Holds in force: "+node.Instance+", until released")
	assert.Contains(t, offramp(t, "release", node.Name).stdout, node.Instance+"  released")
	assert.Empty(t, w.Cloud.Objects("holds/"))
}

func TestAnInstanceIsHeldEvenIfTheFunctionCannotBeAsked(t *testing.T) {
	w := deployed(t)
	node := w.AddNode()
	w.Cloud.Intercept(func(c cloud.Call) *cloud.Fault {
		if c.Action != "Invoke" {
			return nil
		}
		return &cloud.Fault{Status: http.StatusForbidden, Code: "AccessDeniedException", Message: "not authorized"}
	})

	got := offramp(t, "hold", node.Instance)

	assert.Zero(t, got.code)
	assert.Contains(t, got.stderr, "Warning: could not check that "+node.Instance)
	assert.Contains(t, w.Cloud.Objects("holds/"), "holds/"+node.Instance)
	assert.Contains(t, offramp(t, "hold", node.Name).stderr, "the function could not look it up")
}

func TestAHoldCanEndByItself(t *testing.T) {
	w := deployed(t)
	node := w.AddNode()
	assert.Regexp(t, `to come, until \S+ UTC \(in 2h\)`, offramp(t, "hold", node.Instance, "--for", "2 hours").stdout)
	work(t, w, node.ScaleIn(), "ROUTE_PURGE_DOCUMENT=")
	assert.Regexp(t, `Holds in force: i-\w+, until \S+ UTC \(in 2h\)`, shows(t, w, "HELD", "status"))
	assert.Empty(t, w.Journal.Find(journal.Completed, ""))

	assert.Zero(t, offramp(t, "hold", node.Instance, "--for", "1s").code)

	shows(t, w, "CONTINUE", "history")
	assert.NotContains(t, offramp(t, "status").stdout, "Holds")
}

func TestAHoldThatCannotStopASpotInterruptionIsNotKept(t *testing.T) {
	w := deployed(t)
	node := blockedNode(w)
	work(t, w, node.Interrupt(), "ROUTE_PURGE_DOCUMENT=")
	shows(t, w, "SPOT", "status")

	assert.Contains(t, offramp(t, "hold", node.Instance).stdout, "not held: no hold stops a Spot interruption")

	assert.Empty(t, w.Cloud.Objects("holds/"))
}
