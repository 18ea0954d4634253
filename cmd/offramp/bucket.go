package main

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/store"
)

// records finds the deployment, and the bucket that holds its records.
func (g *globals) records(ctx context.Context) (deployment, *store.Store, error) {
	d, err := g.deployment(ctx)
	if err != nil {
		return d, nil, err
	}
	bucket, err := d.store(ctx)
	return d, bucket, err
}

// store reaches the function's bucket on the operator's own credentials.
func (d deployment) store(ctx context.Context) (*store.Store, error) {
	if d.settings.StateBucket == "" {
		return nil, errors.New("STATE_BUCKET is not set, so no departure is recorded")
	}
	bucket := store.New(d.aws, d.settings.StateBucket, d.settings.ClusterName)
	return bucket, bucket.CheckOwner(ctx)
}

// hooks reaches the cluster's groups on the operator's own credentials.
func (d deployment) hooks() hook.Client {
	return hook.Client{API: autoscaling.NewFromConfig(d.aws), Cluster: d.settings.ClusterName, Name: d.settings.HookName}
}
