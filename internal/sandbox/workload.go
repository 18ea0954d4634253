package sandbox

import (
	"cmp"
	"maps"
	"math"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const image = "example"

// Pod describes a pod, or a Deployment's pods.
type Pod struct {
	Name string
	// App is the label by which budgets and Services select it. It defaults to Name.
	App string
	// Start is how long it takes to become ready, and Stop to stop once it is told to.
	Start, Stop time.Duration
	// PreStop, if set, gives it a preStop hook that sleeps so long. Without one, it refuses new connections as soon as it is deleted.
	PreStop time.Duration
	// RunsFor, if set, makes it run to completion so long after its start, as a Job's pod does.
	RunsFor time.Duration
	// Health is what it has once it has started.
	Health Health
	// Grace defaults to PreStop and Stop together, or 30 s if that is longer.
	Grace    time.Duration
	HostPort bool
	// OnePerNode keeps the scheduler from putting two of the app's pods on one node.
	OnePerNode bool
	// Owner is the kind of its controller, which does not exist.
	Owner string
	// Detach, if set, gives it a volume that takes so long to detach once the pod has gone.
	Detach              time.Duration
	Labels, Annotations map[string]string
	Edit                func(*corev1.Pod)
}

func (w *World) build(spec Pod) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{"app": cmp.Or(spec.App, spec.Name)},
			Annotations: map[string]string{startAnnotation: spec.Start.String(), stopAnnotation: spec.Stop.String()},
		},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{{Name: "main", Image: image}},
			NodeSelector:                  map[string]string{worldLabel: w.Namespace},
			TerminationGracePeriodSeconds: new(int64(cmp.Or(spec.Grace, max(spec.PreStop+spec.Stop, 30*time.Second)).Seconds())),
		},
	}
	maps.Copy(p.Labels, spec.Labels)
	maps.Copy(p.Annotations, spec.Annotations)
	if spec.PreStop > 0 {
		p.Annotations[preStopAnnotation] = spec.PreStop.String()
		sleep := &corev1.SleepAction{Seconds: int64(math.Ceil(spec.PreStop.Seconds()))}
		p.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: sleep}}
	}
	if spec.RunsFor > 0 {
		p.Annotations[runsForAnnotation] = spec.RunsFor.String()
		p.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
	if spec.Health != Healthy {
		p.Annotations[healthAnnotation] = string(spec.Health)
	}
	if spec.HostPort {
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	if spec.OnePerNode {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: selectorOf(p)},
		}}}
	}
	if spec.Owner != "" {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: spec.Owner, Name: p.Labels["app"], UID: types.UID("owner-" + p.Labels["app"]), Controller: new(true)}}
	}
	if spec.Detach > 0 {
		p.Annotations[detachAnnotation] = spec.Detach.String()
		p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: spec.Name},
		}}}
	}
	if spec.Edit != nil {
		spec.Edit(p)
	}
	return p
}

// AddPods puts pods on a node, and waits until they have started.
func (n *Node) AddPods(specs ...Pod) {
	for _, spec := range specs {
		n.Bind(spec)
	}
	for _, spec := range specs {
		n.world.Until("the pod "+spec.Name, func() (started bool) {
			n.world.locked(func() {
				p := n.world.pods[spec.Name]
				started = p != nil && p.reported()
			})
			return started
		})
	}
	n.world.skipLag(func(p *pod) bool { return p.node == n })
}

// Bind puts a pod on a node.
func (n *Node) Bind(spec Pod) {
	w := n.world
	p := w.build(spec)
	p.Name, p.Spec.NodeName = spec.Name, n.Name
	if spec.Detach > 0 {
		w.attach(n, spec.Name)
	}
	_, err := w.Core.Pods(w.Namespace).Create(w.ctx, p, metav1.CreateOptions{})
	w.check(err)
}

// Volume is the name of a pod's volume, and of its attachment.
func (w *World) Volume(pod string) string { return "pv-" + w.Namespace + "-" + pod }

// AddClaim adds a claim, named after its pod, to a volume that one node can attach.
func (w *World) AddClaim(pod string) {
	_, err := w.Core.PersistentVolumeClaims(w.Namespace).Create(w.ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: pod},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: w.Volume(pod), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{})
	w.check(err)
}

func (w *World) attach(n *Node, pod string) {
	w.AddClaim(pod)
	_, err := w.Storage.VolumeAttachments().Create(w.ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: w.Volume(pod)},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "ebs.csi.aws.com", NodeName: n.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(w.Volume(pod))},
		},
	}, metav1.CreateOptions{})
	w.check(err)
}

// AddDeployment has the scheduler spread pods over the nodes that exist, and waits until they are ready.
func (w *World) AddDeployment(replicas int, spec Pod, edits ...func(*appsv1.Deployment)) {
	p := w.build(spec)
	d := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Selector: selectorOf(p), Template: templateOf(p)},
	}
	for _, edit := range edits {
		edit(d)
	}
	_, err := w.Apps.Deployments(w.Namespace).Create(w.ctx, d, metav1.CreateOptions{})
	w.check(err)
	w.awaitReplicas(replicas, spec)
}

// AddStatefulSet is AddDeployment for the pods NAME-0, NAME-1 and so on. Each comes back under its name once it has gone.
func (w *World) AddStatefulSet(replicas int, spec Pod) {
	p := w.build(spec)
	_, err := w.Apps.StatefulSets(w.Namespace).Create(w.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(replicas)), Selector: selectorOf(p), Template: templateOf(p), PodManagementPolicy: appsv1.ParallelPodManagement,
		},
	}, metav1.CreateOptions{})
	w.check(err)
	w.awaitReplicas(replicas, spec)
}

// AddDaemonSet gives a pod to each node, now and later, whose taints it tolerates. It does not wait for them.
func (w *World) AddDaemonSet(spec Pod) {
	p := w.build(spec)
	_, err := w.Apps.DaemonSets(w.Namespace).Create(w.ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name},
		Spec:       appsv1.DaemonSetSpec{Selector: selectorOf(p), Template: templateOf(p)},
	}, metav1.CreateOptions{})
	w.check(err)
}

func selectorOf(p *corev1.Pod) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": p.Labels["app"]}}
}

func templateOf(p *corev1.Pod) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: p.ObjectMeta, Spec: p.Spec}
}

func (w *World) awaitReplicas(replicas int, spec Pod) {
	if spec.Start > 30*time.Second {
		time.Sleep(spec.Start)
	}
	app := cmp.Or(spec.App, spec.Name)
	w.Until("the pods of "+spec.Name, func() bool {
		started := 0
		w.locked(func() {
			for _, p := range w.pods {
				if p.app == app && p.reported() && !p.stopping && p.alive() {
					started++
				}
			}
		})
		return started == replicas
	})
	w.skipLag(func(p *pod) bool { return p.app == app })
}

// Budget describes a PodDisruptionBudget, with one of its two limits.
type Budget struct {
	Name, App                    string
	MinAvailable, MaxUnavailable int
}

// AddBudget adds a budget, and waits until it has a status.
func (w *World) AddBudget(b Budget) {
	pdb := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(b.Name, b.App)},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": b.App}}},
	}
	if b.MinAvailable > 0 {
		pdb.Spec.MinAvailable = new(intstr.FromInt(b.MinAvailable))
	} else {
		pdb.Spec.MaxUnavailable = new(intstr.FromInt(b.MaxUnavailable))
	}
	budgets := w.Policy.PodDisruptionBudgets(w.Namespace)
	_, err := budgets.Create(w.ctx, pdb, metav1.CreateOptions{})
	w.check(err)
	w.Until("the status of the budget "+pdb.Name, func() bool {
		now, err := budgets.Get(w.ctx, pdb.Name, metav1.GetOptions{})
		return err == nil && now.Status.ObservedGeneration > 0 && int(now.Status.CurrentHealthy) == w.Ready(b.App)
	})
}

// Running returns the names of the pods whose processes run on the node, or did when it was switched off.
func (n *Node) Running() (names []string) {
	n.world.locked(func() {
		for name, p := range n.world.pods {
			if p.node == n && !p.ended {
				names = append(names, name)
			}
		}
	})
	return names
}
