package store

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/offramp/offramp/internal/awserr"
)

const (
	// callTimeout bounds a call with its retries. It is short, since the caller has heartbeats to send.
	callTimeout = 5 * time.Second
	// maxObjectSize is far more than the record of a full node takes.
	maxObjectSize = 4 << 20
)

// NewS3Client returns a client that also works with an endpoint other than AWS's.
func NewS3Client(config aws.Config) *s3.Client {
	return s3.NewFromConfig(config, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		o.DisableLogOutputChecksumValidationSkipped = true
	})
}

// New returns a cluster's store in a bucket.
func New(config aws.Config, bucket, cluster string) *Store {
	return &Store{backend: s3Bucket{NewS3Client(config), bucket}, bucket: bucket, cluster: cluster}
}

type s3Bucket struct {
	client *s3.Client
	name   string
}

func (b s3Bucket) get(ctx context.Context, key string) (body []byte, etag string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: &key})
	if err != nil {
		return nil, "", b.explain("reading", key, err)
	}
	defer out.Body.Close()
	body, err = io.ReadAll(io.LimitReader(out.Body, maxObjectSize))
	return body, aws.ToString(out.ETag), b.explain("reading", key, err)
}

func (b s3Bucket) put(ctx context.Context, key string, body []byte, c condition) (etag string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	in := &s3.PutObjectInput{Bucket: &b.name, Key: &key, Body: bytes.NewReader(body), ContentType: new("application/json")}
	if c == absent {
		in.IfNoneMatch = new("*")
	} else if c != always {
		in.IfMatch = new(string(c))
	}
	out, err := b.client.PutObject(ctx, in)
	if err != nil {
		return "", b.explain("writing", key, err)
	}
	return aws.ToString(out.ETag), nil
}

func (b s3Bucket) delete(ctx context.Context, key string, c condition) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	in := &s3.DeleteObjectInput{Bucket: &b.name, Key: &key}
	if c != always {
		in.IfMatch = new(string(c))
	}
	_, err := b.client.DeleteObject(ctx, in)
	return b.explain("deleting", key, err)
}

func (b s3Bucket) walk(ctx context.Context, prefix, after string, visit func(object) error) error {
	in := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix}
	if after != "" {
		in.StartAfter = &after
	}
	for pages := s3.NewListObjectsV2Paginator(b.client, in); pages.HasMorePages(); {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		page, err := pages.NextPage(ctx)
		cancel()
		if err != nil {
			return b.explain("listing", prefix, err)
		}
		now, told := middleware.GetServerTime(page.ResultMetadata)
		if !told {
			now = time.Now()
		}
		for _, o := range page.Contents {
			written := aws.ToTime(o.LastModified)
			if err := visit(object{aws.ToString(o.Key), aws.ToString(o.ETag), written, now.Sub(written)}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b s3Bucket) explain(doing, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case awserr.Is(err, "NoSuchKey"):
		err = ErrMissing
	case awserr.Is(err, "PreconditionFailed", "ConditionalRequestConflict"):
		err = ErrConflict
	}
	return fmt.Errorf("%s s3://%s/%s: %w", doing, b.name, key, err)
}
