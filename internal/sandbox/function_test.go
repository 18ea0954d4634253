package sandbox_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestARepeatedPollIsCountedAndMeetsEveryChangeAndFault(t *testing.T) {
	virtual(t, func(t *testing.T, w world) {
		var killed error
		config := w.HandlerOptions(sandbox.Process{Before: func(*http.Request) error { return killed }}).AWS
		client := s3.NewFromConfig(*config, func(o *s3.Options) {
			o.UsePathStyle = true
			o.RetryMaxAttempts = 1
		})
		list := func() (objects int, err error) {
			out, err := client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new(cloud.Bucket)})
			if err != nil {
				return 0, err
			}
			return len(out.Contents), nil
		}
		for _, key := range []string{"a", "b&c"} {
			w.Cloud.PutObject(key, nil)
			for range 3 {
				objects, err := list()
				require.NoError(t, err)
				assert.Len(t, w.Cloud.Objects(""), objects)
			}
		}

		w.Cloud.Intercept(cloud.Throttle)
		_, err := list()
		assert.ErrorContains(t, err, "SlowDown")
		assert.Len(t, w.Cloud.Calls(func(cloud.Call) bool { return true }), 7)

		w.Hang("s3", 0, time.Hour)
		_, err = list()
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		killed = errors.New("killed")
		_, err = list()
		assert.ErrorIs(t, err, killed)
	})
}

func TestADryRunIsNoWriteAndNoEviction(t *testing.T) {
	virtual(t, func(t *testing.T, w world) {
		w.AddNode().AddPods(sandbox.Pod{Name: "web", Stop: time.Minute})
		options := w.HandlerOptions(sandbox.Process{})
		access := kube.Access{Cluster: sandbox.Cluster, AWS: *options.AWS, Transport: options.KubeTransport}
		client, err := access.Client(t.Context())
		require.NoError(t, err)
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "web"}}
		byQuery := client.Core.RESTClient().Post().Namespace(w.Namespace).Resource("pods").Name("web").SubResource("eviction").Param("dryRun", "All")
		inBody := &policyv1.Eviction{ObjectMeta: eviction.ObjectMeta, DeleteOptions: &dryRun}

		require.NoError(t, byQuery.Body(eviction).Do(t.Context()).Error())
		require.NoError(t, client.Core.Pods(w.Namespace).EvictV1(t.Context(), inBody))

		assert.Nil(t, w.pod("web").DeletionTimestamp)
		assert.Empty(t, w.KubeCalls(apiserver.Call.Writes))
		assert.Empty(t, w.Journal.Find(journal.Evicted, ""))

		require.NoError(t, client.Core.Pods(w.Namespace).EvictV1(t.Context(), eviction))
		assert.Len(t, w.KubeCalls(apiserver.Call.Writes), 1)
		assert.Len(t, w.Journal.Find(journal.Evicted, ""), 1)
	})
}

func TestAHookEndsAtItsOwnGlobalTimeout(t *testing.T) {
	virtual(t, func(t *testing.T, w world) {
		group := sandbox.DefaultGroup()
		group.Hooks[0].Global = time.Minute
		w.Cloud.PutGroup(group)
		node := w.AddNode()
		began := time.Now()

		node.ScaleIn()
		time.Sleep(time.Hour)

		assert.Equal(t, time.Minute, w.Journal.Find(journal.Expired, node.Instance)[0].At.Sub(began))
	})
}
