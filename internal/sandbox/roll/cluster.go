package roll

import (
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

const (
	// Members is the size of each quorum, which is lost if fewer than two are ready.
	Members = 3

	// The first of these quorums has a PDB, and the second has none.
	quorumWithPDB, quorumWithoutPDB = "kafka", "etcd"

	longJob      = "nightly-report"
	startupTaint = "node.cilium.io/agent-not-ready"
	// resync is how often the load balancers' controller syncs with no change of a Node.
	resync = 10 * time.Minute
)

// app is a Deployment that is reached from outside the cluster and from inside.
type app struct {
	outside *sandbox.Service
	inside  *sandbox.ClusterIP
}

// New fills an empty world, and returns once its pods are ready.
func New(w *sandbox.World, o Options) *Roll {
	r := &Roll{world: w, options: o, database: &database{world: w, options: o}}
	switch o.Mode {
	case Defaults:
	case ByCommand:
		r.started = make(chan cloud.RefreshSpec, 1)
		w.Cloud.OnRefresh = func(spec cloud.RefreshSpec) { r.started <- spec }
	case Tuned:
		w.Cloud.PutGroup(sandbox.WithLaunchHook(sandbox.DefaultGroup()))
	case PlainDrain:
		w.Cloud.PutGroup(sandbox.WithPatientHook(sandbox.DefaultGroup()))
	}
	w.CollectAfter(o.Start)
	for range o.Nodes {
		r.Old = append(r.Old, w.AddNode(r.nodeSpec()))
	}
	w.AddDaemonSet(sandbox.Pod{Name: "cilium", Start: o.Start, Edit: func(p *corev1.Pod) {
		p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}})
	w.AddDaemonSet(sandbox.Pod{Name: "fluent-bit", Start: o.Start})

	var adding sync.WaitGroup
	adding.Go(func() { r.addStatefulSet(quorumWithoutPDB, Members) })
	adding.Go(func() {
		r.addStatefulSet(quorumWithPDB, Members)
		w.AddBudget(sandbox.Budget{App: quorumWithPDB, MaxUnavailable: 1})
	})
	if o.Primary {
		adding.Go(func() {
			r.addStatefulSet(databaseApp, 2)
			w.AddBudget(sandbox.Budget{App: databaseApp, MaxUnavailable: 1})
		})
	}
	r.apps = make([]app, 1+o.SingleReplicas)
	adding.Go(func() {
		r.apps[0] = r.addApp("web", o.Nodes)
		w.AddBudget(sandbox.Budget{App: "web", MaxUnavailable: max(1, o.Nodes/10)})
	})
	for i := range o.SingleReplicas {
		adding.Go(func() { r.apps[1+i] = r.addApp("api-"+strconv.Itoa(i+1), 1) })
	}
	adding.Wait()
	w.Cloud.PublishTemplate()
	if o.BrokerStaysDown {
		w.SetFutureHealth(quorumWithPDB, sandbox.Unready)
	}
	return r
}

func (r *Roll) nodeSpec() sandbox.NodeSpec {
	return sandbox.NodeSpec{Agent: sandbox.PretendAgent(r.options.Request)}
}

func (r *Roll) launch(number int) sandbox.Launch {
	o := r.options
	l := sandbox.Launch{NodeSpec: r.nodeSpec(), Joins: o.Join, Ready: o.Start, Taint: startupTaint, Untainted: o.Start}
	l.NeverJoined = o.BadImage || o.NeverJoins > 0 && number+1 == o.NeverJoins
	return l
}

func (r *Roll) addStatefulSet(name string, replicas int) {
	r.world.AddStatefulSet(replicas, sandbox.Pod{Name: name, Start: r.options.Catchup, Stop: r.options.Stop, OnePerNode: true})
}

// addApp adds a Deployment whose pods have no preStop.
func (r *Roll) addApp(name string, replicas int) app {
	w, o := r.world, r.options
	w.AddDeployment(replicas, sandbox.Pod{Name: name, Start: o.Start, Stop: o.Stop})
	balancer := cloud.BalancerSpec{Name: name + "-public", Kind: cloud.InstanceGroup, Delay: o.Stop, HealthyAfter: o.Start, UnhealthyAfter: o.Start}
	return app{outside: w.AddService(sandbox.ServiceSpec{App: name, Sync: resync, Balancer: balancer}), inside: w.AddClusterIP(name)}
}

// startJobs starts the long job, and those with no annotation, whose names it returns.
func (r *Roll) startJobs(old []*sandbox.Node) (names []string) {
	o := r.options
	for i := 0; i < len(old); i += o.Batch {
		name := "export-" + strconv.Itoa(len(names)+1)
		names = append(names, name)
		old[i].AddPods(sandbox.Pod{Name: name, Owner: "Job", RunsFor: o.Job})
	}
	if o.LongJob > 0 && len(old) > 0 {
		pod := sandbox.Pod{Name: longJob, Owner: "Job", RunsFor: o.LongJob}
		if o.Mode == Tuned {
			pod.Annotations = map[string]string{"offramp/wait-for-completion": "true"}
		}
		old[0].AddPods(pod)
	}
	return names
}

// Settings are those that the function needs besides the world's.
func (r *Roll) Settings() []string {
	o := r.options
	if o.Mode == ByCommand { // the template's defaults
		return []string{"LAUNCH_HOOK_NAME=" + sandbox.LaunchHook, sandbox.RefreshAlarmsSetting()}
	}
	if o.Mode != Tuned {
		return nil
	}
	return []string{"LAUNCH_HOOK_NAME=" + sandbox.LaunchHook, "LAUNCH_TIMEOUT=" + o.LaunchTimeout.String(), "MAX_DRAINS=" + strconv.Itoa(o.MaxDrains)}
}
