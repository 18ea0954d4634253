package check

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/store"
)

// noETag is the ETag of no object, so a write that requires it changes nothing.
const noETag = `"00000000000000000000000000000000"`

func (c *checker) bucket(ctx context.Context) []Finding {
	bucket := c.settings.StateBucket
	if bucket == "" {
		return one(Warning, "there is no bucket, so no record of a departure outlives its invocation", "Set STATE_BUCKET.")
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := c.Purge.S3.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &bucket, Prefix: new("active/"), MaxKeys: new(int32(1))})
	if awserr.Is(err, "NoSuchBucket", "PermanentRedirect") {
		return one(Failed, "there is no bucket "+bucket+" in "+c.region, "Create it, or correct STATE_BUCKET.")
	} else if err != nil {
		return c.failure(err)
	}
	err = c.store.CheckOwner(ctx)
	if foreign, ok := errors.AsType[*store.ForeignError](err); ok {
		return one(Failed, fmt.Sprintf("the bucket %s belongs to the cluster %q, so departures of %q wait until their hooks time out",
			bucket, foreign.Owner, foreign.Cluster),
			"Give each cluster a bucket of its own. If the other no longer uses this one, delete its "+store.OwnerKey+".")
	} else if err != nil {
		return c.failure(err)
	}

	type probe struct {
		key string
		try func(context.Context, string) error
		// writes means that the call must be refused for its condition.
		writes bool
	}
	// No record has this key. It is tried first, so that a store which ignores If-Match does not overwrite the lease.
	const record, lease, binary = "active/check", "lease.json", "route-purge/check"
	probes := []probe{
		{record, c.get, false}, {record, c.put, true}, {record, c.delete, false},
		{lease, c.get, false}, {lease, c.put, true}, {lease, c.delete, false},
	}
	probes = append(probes, probe{"holds/check", c.get, false}, probe{"state.json", c.get, false}, probe{"state.json", c.put, true})
	if c.Purge.Document != "" && c.Purge.Path == "" {
		probes = append(probes, probe{binary, c.get, false}, probe{binary, c.put, true})
	}
	for _, p := range probes {
		switch err := p.try(ctx, p.key); {
		case err == nil && p.writes:
			return one(Failed, bucket+" ignores If-Match, and has taken an empty "+p.key,
				"Delete that object, and set STATE_BUCKET to a bucket of S3 itself.")
		case err != nil && !awserr.Is(err, "NoSuchKey", "PreconditionFailed", "ConditionalRequestConflict"):
			findings := c.failure(err)
			findings[0].Detail = "s3://" + bucket + "/" + p.key + ": " + findings[0].Detail
			return findings
		}
	}
	return append(one(OK, "the role may list "+bucket+", and read, write and delete its records and lease", ""),
		one(Untested, "writing to history/ can't be tried without writing", canary)...)
}

func (c *checker) get(ctx context.Context, key string) error {
	out, err := c.Purge.S3.GetObject(ctx, &s3.GetObjectInput{Bucket: &c.settings.StateBucket, Key: &key})
	if err != nil {
		return err
	}
	return out.Body.Close()
}

func (c *checker) put(ctx context.Context, key string) error {
	_, err := c.Purge.S3.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &c.settings.StateBucket, Key: &key, Body: strings.NewReader(""), IfMatch: new(noETag),
	})
	return err
}

func (c *checker) delete(ctx context.Context, key string) error {
	_, err := c.Purge.S3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &c.settings.StateBucket, Key: &key, IfMatch: new(noETag)})
	return err
}
