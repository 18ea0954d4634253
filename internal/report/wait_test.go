package report

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestWaitsAreBoundedAndKeepWhatMattersMost(t *testing.T) {
	var waits Waits
	waits = waits.Begin(Wait{Kind: WaitHold, Began: start}).EndKind(start.Add(time.Second), WaitHold)
	for i := range 100 {
		w := Wait{Kind: WaitPod, UID: types.UID(strconv.Itoa(i)), Reason: strings.Repeat("x", 9999), Stalled: i == 2, Began: start}
		waits = waits.Begin(w).EndKind(start.Add(time.Duration(i)*time.Minute), WaitPod)
	}

	require.Len(t, waits, 1+maxWaits)
	assert.Equal(t, WaitHold, waits[0].Kind)
	assert.True(t, waits[1].Stalled)
	assert.Equal(t, 91*time.Minute, waits[2].length())
	assert.Len(t, waits[2].Reason, maxWaitText)
}

func TestAWaitKeepsItsStartAndTheReasonForWhichItStalled(t *testing.T) {
	first := Waits{}.Begin(Wait{Kind: WaitPod, Reason: "first", Began: start})
	waits := first.Begin(Wait{Kind: WaitPod, Reason: "stalled", Stalled: true, Began: start.Add(time.Minute)})
	waits = waits.Begin(Wait{Kind: WaitPod, Reason: "clearing", Began: start.Add(time.Hour)})

	assert.Equal(t, Waits{{Kind: WaitPod, Reason: "stalled", Stalled: true, Began: start}}, waits)
	assert.Equal(t, "first", first[0].Reason, "a copy has been edited")
	assert.Empty(t, first.EndKind(start.Add(59*time.Second), WaitPod))
}

func TestAWaitKeepsTheReasonOfItsFirstMinute(t *testing.T) {
	waits := Waits{}.Begin(Wait{Kind: WaitPod, Reason: "refused", Began: start})
	waits = waits.Begin(Wait{Kind: WaitPod, Reason: "a broker has no node", Began: start.Add(time.Second)})
	waits = waits.Begin(Wait{Kind: WaitPod, Reason: "that broker is starting", Began: start.Add(5 * time.Minute)})

	assert.Equal(t, Waits{{Kind: WaitPod, Reason: "a broker has no node", Began: start}}, waits)
}
