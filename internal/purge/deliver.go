package purge

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const binaryPrefix = "route-purge/"

// BinaryName is the name, in the function's package, of the binary for an architecture.
func BinaryName(arch string) string { return "route-purge-" + arch }

// Digests returns the SHA-256 of the binary for each architecture that has one. The SSM document runs no other download.
func Digests(binaries fs.FS) ([]string, error) {
	var digests []string
	for _, arch := range []string{"amd64", "arm64"} {
		binary, err := fs.ReadFile(binaries, BinaryName(arch))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		digests = append(digests, digestOf(binary))
	}
	return digests, nil
}

func digestOf(binary []byte) string { return fmt.Sprintf("%x", sha256.Sum256(binary)) }

// upload puts the binary in the bucket, unless the nodes have it already, and returns its digest.
// Each invocation uploads it anew, so that the bucket's expiry rule never takes one that is in use.
func (p *Purger) upload(ctx context.Context, arch string) (digest string, err error) {
	if p.Path != "" || p.uploaded[arch] != "" {
		return p.uploaded[arch], nil
	}
	binary, err := fs.ReadFile(p.Binaries, BinaryName(arch))
	if err != nil {
		return "", err
	}
	digest = digestOf(binary)
	object := &s3.PutObjectInput{Bucket: &p.Bucket, Key: new(binaryPrefix + digest), Body: bytes.NewReader(binary)}
	if _, err := p.S3.PutObject(ctx, object); err != nil {
		return "", fmt.Errorf("uploading route-purge to %s: %w", p.Bucket, err)
	}
	p.uploaded[arch] = digest
	return digest, nil
}

// presign returns a URL from which a node can download the binary.
func (p *Purger) presign(ctx context.Context, arch string) (string, error) {
	digest, err := p.uploads.Get(ctx, arch)
	if err != nil {
		return "", err
	}
	signed, err := s3.NewPresignClient(p.S3).PresignGetObject(ctx,
		&s3.GetObjectInput{Bucket: &p.Bucket, Key: new(binaryPrefix + digest)},
		s3.WithPresignExpires(min(p.Timeout, time.Hour)+time.Minute))
	if err != nil {
		return "", fmt.Errorf("presigning route-purge: %w", err)
	}
	return signed.URL, nil
}

var signedQuery = regexp.MustCompile(`[^\s"'?]*X-Amz-[^\s"']*`)

// redact takes out the query of a presigned URL. SSM and the node's tools can quote what they were given.
func redact(s string) string { return signedQuery.ReplaceAllString(s, "REDACTED") }

type redactedError struct{ error }

func (e redactedError) Error() string { return redact(e.error.Error()) }
func (e redactedError) Unwrap() error { return e.error }
