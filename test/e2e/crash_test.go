//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

func TestTheNextInvocationFinishesAfterAKill(t *testing.T) {
	t.Parallel()
	ctx, moto, w := t.Context(), startMoto(t), newWorld(t)
	bucket := s3.NewFromConfig(moto, func(o *s3.Options) { o.UsePathStyle = true })
	must(bucket.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: new(cloud.Bucket)}))
	environ := append(w.Environ(), "AWS_ENDPOINT_URL_S3="+*moto.BaseEndpoint)

	node := w.AddNode()
	node.AddPods(sandbox.Pod{Name: "web"}, sandbox.Pod{Name: "db"})
	w.AddBudget(sandbox.Budget{App: "db", MinAvailable: 1})
	w.AddNode()
	w.AddService(sandbox.ServiceSpec{App: "web", Balancer: cloud.BalancerSpec{Kind: cloud.InstanceGroup, Delay: 5 * time.Second}})

	first, event := startEmulator(t, environ), node.ScaleIn()
	doomed, hangUp := context.WithCancel(ctx)
	defer hangUp()
	go func() { _, _ = first.Invoke(doomed, event) }()
	var stored record.Record
	w.Until("a record of the drain under way", func() bool {
		out, err := bucket.GetObject(ctx, &s3.GetObjectInput{Bucket: new(cloud.Bucket), Key: new("active/" + node.Instance + ".json")})
		if err != nil {
			return false
		}
		defer out.Body.Close()
		require.NoError(t, json.NewDecoder(out.Body).Decode(&stored))
		pods := stored.Report.Step(report.Drain).Pods
		return pods != nil && len(pods.Evicted) == 1 && len(pods.Blocked) == 1
	})
	require.NoError(t, first.Function().Kill())
	first.Stop()
	require.NoError(t, w.Policy.PodDisruptionBudgets(w.Namespace).Delete(ctx, "db", metav1.DeleteOptions{}))
	require.Empty(t, w.Journal.Find(journal.Completed, node.Instance))

	// Ticks come faster here than by the schedule. The first find the dead worker's lease still good.
	second := startEmulator(t, environ)
	var reports []report.Report
	w.Until("a tick to take over", func() bool {
		reports = must(second.Invoke(ctx, sandbox.Tick)).Departures
		time.Sleep(time.Second)
		return len(reports) > 0
	})

	require.Len(t, reports, 1)
	drain := reports[0].Step(report.Drain)
	assert.Equal(t, report.Continue, reports[0].Result)
	assert.Equal(t, []string{w.Namespace + "/web", w.Namespace + "/db"}, drain.Pods.Evicted)
	assert.Equal(t, stored.Report.Step(report.Drain).Started, drain.Started)
	assert.Empty(t, node.Running())
	assert.Len(t, w.Journal.Find(journal.Drained, node.Instance), 1)
	assert.Len(t, w.Journal.Find(journal.Completed, node.Instance), 1)
	var keys []string
	for _, o := range must(bucket.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: new(cloud.Bucket)})).Contents {
		top, _, _ := strings.Cut(*o.Key, "/")
		keys = append(keys, top)
	}
	assert.Equal(t, []string{"cluster.json", "history", "route-purge"}, keys, "the record is archived, and the lease released")
}
