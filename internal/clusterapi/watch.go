package clusterapi

import (
	"context"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/retry"
)

// Watch calls tell with the verdict of the Machine that a Node's annotations name, as soon as it is known
// and at each change until ctx ends. A Machine that is absent or can't be read allows everything.
// If tell gets an error, the verdict is only the last one known.
func Watch(ctx context.Context, log *slog.Logger, access *kube.Access, annotations map[string]string, tell func(Verdict, error)) {
	name, namespace := annotations["cluster.x-k8s.io/machine"], annotations["cluster.x-k8s.io/cluster-namespace"]
	if name == "" || namespace == "" {
		tell(Verdict{}, nil)
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var client *kube.Client
	err := retry.Do(ctx, log, "reaching the cluster of the Machine", func(ctx context.Context) (err error) {
		if client, err = access.Client(ctx); err != nil {
			tell(Verdict{}, err)
		}
		return err
	})
	if err != nil {
		return
	}
	kube.Query[*unstructured.UnstructuredList, *unstructured.Unstructured, Verdict]{
		What: "machines", Client: client, Fields: "metadata.name=" + name,
		From: &machines{client: client.Dynamic, namespace: namespace},
		Keep: func(u *unstructured.Unstructured) (Verdict, bool) {
			var m machine
			err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &m)
			return m.verdict(), err == nil
		},
	}.Cache(ctx, log).Each(ctx, func(view kube.View[Verdict]) {
		var v Verdict
		if len(view.Items) == 1 {
			v = view.Items[0]
		}
		if apierrors.IsNotFound(view.Err) { // this cluster serves no Machines
			view.Err = nil
			cancel()
		}
		tell(v, view.Err)
	})
}

// machines is the resource in whichever version the cluster serves. A watch uses the version of the last list.
type machines struct {
	dynamic.ResourceInterface
	client    dynamic.Interface
	namespace string
}

func (m *machines) List(ctx context.Context, options metav1.ListOptions) (list *unstructured.UnstructuredList, err error) {
	for _, version := range []string{"v1beta2", "v1beta1"} {
		resource := schema.GroupVersionResource{Group: "cluster.x-k8s.io", Version: version, Resource: "machines"}
		m.ResourceInterface = m.client.Resource(resource).Namespace(m.namespace)
		if list, err = m.ResourceInterface.List(ctx, options); !apierrors.IsNotFound(err) {
			break
		}
	}
	return list, err
}
