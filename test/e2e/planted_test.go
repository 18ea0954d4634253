//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// plantedFault replaces right with wrong in one file.
type plantedFault struct {
	name, file, right, wrong string
	// broken is the start of the simulation's message, and seeds are some that give it.
	broken string
	seeds  []int
}

// The faults are against the rules of the design, what keeps a record, a hook and connections whole, what real clusters need,
// each kind of pod that is waited for or is not, each half of make before break, what is told of harm, and a load balancer's targets.
// A change to how the simulation draws its plans changes the seeds. To find new ones, empty the
// fault's list: the test then tries the first 150, and names those that catch it.
var plantedFaults = []plantedFault{
	{
		name: "rule 1: a hand-over forgets the pods' clocks", file: "internal/drain/progress.go",
		right: "range r.State.Pods {", wrong: "range (record.Drain{}).Pods {",
		broken: "promise 3", seeds: []int{3, 41},
	},
	{
		name: "rule 2: holds that can't be read count as none", file: "internal/controller/holds.go",
		right: "l.holds.refresh(ctx)\n\tif err != nil {", wrong: "l.holds.refresh(ctx)\n\tif err != nil && false {",
		broken: "promise 2", seeds: []int{178},
	},
	{
		name: "rule 3: the reply to an eviction is believed", file: "internal/drain/decide.go",
		right: "case p.pod.Terminating:\n\t\td = p.awaitEnd()", wrong: "case p.pod.Terminating, p.attempts.evicted && !p.attempts.refused:\n\t\td = p.awaitEnd()",
		broken: "promise 5", seeds: []int{3},
	},
	{
		name: "rule 4: no heartbeat comes before a force or a purge", file: "internal/departure/safeguard.go",
		right: "err := heartbeat(d.options.KeepAlive, ctx)", wrong: "err := ctx.Err()",
		broken: "promise 4", seeds: []int{255},
	},
	{
		name: "rule 5: deregistrations are not bounded", file: "internal/balancer/registration.go",
		right: "maxDeregistrations = 5", wrong: "maxDeregistrations = 5000",
		broken: "promise 3", seeds: []int{0, 13},
	},
	{
		name: "rule 6: the coordinator goes by the text of a reason", file: "internal/departure/coordinator.go",
		right: "switch s.step(st.name).Cause {", wrong: "switch report.Cause(s.step(st.name).Reason) {",
		broken: "promise 2", seeds: []int{816},
	},
	{
		name: "rule 7: a departure waits for its sinks", file: "internal/notify/notify.go",
		right: "o.senders.Go(func() { o.send(q) })",
		// A drain tells of its pods under a mutex, and virtual time stands still while a goroutine waits for one.
		wrong:  "if e.Kind == Started || e.Kind == StepEnded { o.mu.Unlock(); o.send(q); o.mu.Lock() } else { o.senders.Go(func() { o.send(q) }) }",
		broken: "promise 3", seeds: []int{111, 115},
	},
	{
		name: "rule 9: an invocation that S3 has failed leads without the lease", file: "internal/controller/controller.go",
		right: "if leads {", wrong: "if leads || err != nil {",
		broken: "rule 9", seeds: []int{23, 65, 78},
	},
	{
		name: "a conflict on saving overwrites the record", file: "internal/store/records.go",
		right: "stored.Writer != r.Writer || !stored.Admitted.Equal(r.Admitted)", wrong: "stored.Admitted.IsZero()",
		broken: "rule 1", seeds: []int{28, 290},
	},
	{
		name: "a dead worker's lease never expires", file: "internal/store/lease.go",
		right: "time.Until(lease.Expires) > 0", wrong: `lease.Holder != "" && !lease.Expires.IsZero()`,
		broken: "promise 1", seeds: []int{17, 76},
	},
	{
		name: "heartbeats are too far apart", file: "internal/hook/keepalive.go",
		right: ".Add(interval)", wrong: ".Add(6 * interval)",
		broken: "promise 1", seeds: []int{278},
	},
	{
		name: "a draining instance counts as drained", file: "internal/balancer/classic.go",
		right: "t.health = draining", wrong: "continue",
		broken: "promise 2", seeds: []int{131, 135},
	},
	{
		name: "an uncordon is not noticed", file: "internal/departure/cordon.go",
		right: "parts.Unschedulable && !status.Unschedulable || ", wrong: "",
		broken: "promise 3", seeds: []int{93, 360},
	},
	{
		name: "a critical pod waits behind one that waits for it", file: "internal/drain/priority.go",
		right: "return max(above, nodeCritical)", wrong: "return above",
		broken: "promise 3", seeds: []int{603},
	},
	{
		name: "a group that does not retain is abandoned", file: "internal/record/policy.go",
		right: "r.Policy.OnFailure = config.Continue", wrong: "",
		broken: "promise 2", seeds: []int{205},
	},
	{
		name: "the routes of a pod that stays are purged", file: "internal/departure/purge.go",
		right: " || s.Drain.NeedsRoutes", wrong: "",
		broken: "promise 2", seeds: []int{138},
	},
	{
		name: "a root volume replacement is taken for a termination", file: "internal/record/record.go",
		right: `r.Action.Survives && r.Action.Hook != ""`, wrong: "r.Action.Survives && !r.Action.Returns",
		broken: "promise 4", seeds: []int{43, 113},
	},
	{
		name: "no Node is found by its address", file: "internal/departure/observe.go",
		right: `ByAddress: s.Action.Group != ""`, wrong: "ByAddress: false",
		broken: "promise 5", seeds: []int{40, 113},
	},
	{
		name: "no warning comes before a pod is forced", file: "internal/drain/tell.go",
		right: "if len(n.due) > 0 {", wrong: "if false {",
		broken: "promise 5", seeds: []int{288},
	},
	{
		name: "the pods of a PDB are forced together", file: "internal/drain/deadlines.go",
		right: "q.Forced.At.Add(max(timeout, statusLag))", wrong: "q.Forced.At",
		broken: "promise 2", seeds: []int{288, 343},
	},
	{
		name: "a job is not left to finish", file: "internal/drain/needs.go",
		right: "p.Protected, p.protectedUntil = p.completesBy, time.Time{}", wrong: "",
		broken: "promise 2", seeds: []int{43, 158},
	},
	{
		name: "a gate is not waited for", file: "internal/departure/gates.go",
		right: "annotations = s.gates(name)", wrong: "",
		broken: "promise 2", seeds: []int{465},
	},
	{
		name: "the cap of MAX_DRAINS is ignored", file: "internal/controller/schedule.go",
		right: "draining[r.DrainQueue()] < r.Policy.MaxDrains", wrong: "true",
		broken: "promise 2", seeds: []int{51},
	},
	{
		name: "an instance with no Node is put in service", file: "internal/launch/readiness.go",
		right: "readiness{cause: NoNode, reason: node.NotFound}", wrong: "readiness{reason: node.NotFound}",
		broken: "promise 2", seeds: []int{471},
	},
	{
		name: "a notice overrules an instance's exemption", file: "internal/notice/reconcile.go",
		right: "described.Ignored || ", wrong: "",
		broken: "promise 4", seeds: []int{100, 263, 283},
	},
	{
		name: "a protected pod is forced after 15 minutes", file: "internal/drain/options.go",
		right: "if o.Timeout == 0 && !o.Deadline.IsZero() {", wrong: "if false {",
		broken: "promise 2", seeds: []int{29, 54},
	},
	{
		name: "a job that has asked for nothing is evicted at once", file: "internal/drain/risk.go",
		right: "return unfinishedJob", wrong: "return noRisk",
		broken: "promise 7", seeds: []int{14, 24},
	},
	{
		name: "a pod that its rollout can't spare is evicted at once", file: "internal/drain/risk.go",
		right: "return belowRollout", wrong: "return noRisk",
		broken: "promise 7", seeds: []int{9, 14},
	},
	{
		name: "an only pod does not wait for the node that is booting", file: "internal/drain/risk.go",
		right: "return noNodeYet", wrong: "return noRisk",
		broken: "promise 7", seeds: []int{139, 154},
	},
	{
		name: "a pod with nothing to lose is waited for", file: "internal/drain/expendable.go",
		right: "if workload.IsReady(p) {", wrong: "if true {",
		broken: "promise 3", seeds: []int{24, 44},
	},
	{
		name: "no pod is surged", file: "internal/drain/risk.go",
		right: "|| !p.wantsSurge():", wrong: "|| true:",
		broken: "promise 7", seeds: []int{14, 19},
	},
	{
		name: "no pod is withdrawn from its Services", file: "internal/drain/decide.go",
		right: "eviction = withdraw", wrong: "eviction = evict",
		broken: "promise 7", seeds: []int{4, 19},
	},
	{
		name: "the deadline releases a workload's pods together", file: "internal/drain/deadlines.go",
		right: "return planQueues(p.queues, p.halfway(), latest)", wrong: "return latest",
		broken: "promise 7", seeds: []int{44, 164},
	},
	{
		name: "a Node that turns Unknown is given up at once", file: "internal/drain/decide.go",
		right: "comebackTime = 5 * time.Minute", wrong: "comebackTime = 0",
		broken: "promise 2", seeds: []int{67, 71},
	},
	{
		name: "a departure that is called off keeps its surges", file: "internal/departure/surges.go",
		right: "if !mayHaveSurged ||", wrong: "if true || !mayHaveSurged ||",
		broken: "promise 4", seeds: []int{19, 39},
	},
	{
		name: "an outage is left out of the report", file: "internal/drain/act.go",
		right: "if p.isLastReady() &&", wrong: "if false &&",
		broken: "promise 6", seeds: []int{9, 14},
	},
	{
		name: "a block that is not moving is kept quiet", file: "internal/drain/tell.go",
		right: "slowestStep = 7 * time.Minute", wrong: "slowestStep = 12 * time.Minute",
		broken: "promise 6", seeds: []int{14, 34},
	},
	{
		name: "a node leaves its load balancer before its pod can be spared", file: "internal/departure/order_balancers.go",
		right: "podsKeep := !isNeeded && s.podsKeepInstance(r, o)", wrong: "podsKeep := false",
		broken: "promise 7", seeds: []int{6, 26},
	},
	{
		name: "a new pod counts before its node is a healthy target", file: "internal/workload/traffic.go",
		right: "if w.isReached(s, m, traffic, now) {", wrong: "if true {",
		broken: "promise 7", seeds: []int{6, 26},
	},
	{
		name: "connection draining is not turned on", file: "internal/balancer/draining.go",
		right: "b.drainingOff && b.belongsToService()", wrong: "false",
		broken: "promise 7", seeds: []int{6},
	},
	{
		name: "connection draining is left on", file: "internal/balancer/draining.go",
		right: "for !others {", wrong: "for !others && false {",
		broken: "promise 4", seeds: []int{6},
	},
	{
		name: "the delay is waited out on a node that has no pod of the Service", file: "internal/departure/order_balancers.go",
		right: "if s.idle[r.Service] {", wrong: "if false {",
		broken: "promise 3", seeds: []int{0, 130, 235},
	},
}

func TestTheSimulationCatchesPlantedFaults(t *testing.T) {
	for _, fault := range plantedFaults {
		t.Run(fault.name, func(t *testing.T) {
			overlay := fault.overlay(t)
			output := simulate(t, fault.seeds, "-count=1", "-overlay", overlay)
			// A seed doesn't fix the order in which goroutines meet its faults, so it gets a few more runs.
			if len(seedsThatBroke(output, fault.broken)) == 0 && len(fault.seeds) > 0 {
				output = simulate(t, fault.seeds, "-count=5", "-overlay", overlay)
			}

			caught := seedsThatBroke(output, fault.broken)
			t.Logf("caught by %v", caught)
			require.NotEmpty(t, fault.seeds, "the fault needs its seeds")
			assert.NotEmpty(t, caught, "no seed broke %s:\n%.2000s", fault.broken, output)
		})
	}
	t.Run("the same seeds pass with no fault planted", func(t *testing.T) {
		var seeds []int
		for _, fault := range plantedFaults {
			seeds = append(seeds, fault.seeds...)
		}
		output := simulate(t, seeds, "-count=1")

		assert.True(t, strings.HasPrefix(output, "ok"), "%.2000s", output)
	})
}

// overlay plants the fault in a copy of its file, and returns what makes the compiler read that in place of the real one.
func (f plantedFault) overlay(t *testing.T) string {
	original, err := filepath.Abs("../../" + f.file)
	require.NoError(t, err)
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), f.right), "%s must have %q once", f.file, f.right)
	planted, overlay := filepath.Join(t.TempDir(), "planted.go"), filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(planted, []byte(strings.Replace(string(source), f.right, f.wrong, 1)), 0o600))
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: planted}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))
	return overlay
}

// simulate runs the given seeds, or else the first 150, and returns the output.
func simulate(t *testing.T, seeds []int, flags ...string) string {
	choice := []string{"-seeds", "150"}
	if len(seeds) > 0 {
		names := strings.ReplaceAll(strings.Trim(fmt.Sprint(seeds), "[]"), " ", "|")
		choice = []string{"-run", "/^(seed|fleet|ingress)-(" + names + ")$", "-seeds", fmt.Sprint(slices.Max(seeds) + 1)}
	}
	args := slices.Concat([]string{"test", "-vet=off", "-timeout=3m"}, flags, []string{"../simulation"}, choice)
	output, _ := exec.CommandContext(t.Context(), "go", args...).CombinedOutput() // the output says how it went
	return string(output)
}

// seedsThatBroke returns the names of the failed seeds that have the message.
func seedsThatBroke(output, message string) (seeds []string) {
	for _, failure := range strings.Split(output, "--- FAIL: TestPromisesHoldThroughFaults/")[1:] {
		if name, _, _ := strings.Cut(failure, " "); strings.Contains(failure, ": "+message+":") {
			seeds = append(seeds, name)
		}
	}
	return seeds
}
