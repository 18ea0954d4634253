package cloud

import (
	"crypto/sha256"
	"fmt"
	"html"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Bucket is the one bucket that exists.
const Bucket = "offramp-state"

type object struct {
	body []byte
	etag string
	// written is to the second, as in S3.
	written time.Time
}

// PutObject writes an object, as another program would.
func (c *Cloud) PutObject(key string, body []byte) { c.do(func() { c.put(key, body) }) }

// Backdate makes an object older by d.
func (c *Cloud) Backdate(key string, d time.Duration) {
	c.do(func() {
		o := c.objects[key]
		o.written = o.written.Add(-d)
		c.objects[key] = o
	})
}

// DeleteObject removes an object, as another program would.
func (c *Cloud) DeleteObject(key string) { c.do(func() { delete(c.objects, key) }) }

// Objects returns the objects whose keys have the prefix.
func (c *Cloud) Objects(prefix string) map[string][]byte {
	found := map[string][]byte{}
	c.do(func() {
		for key, o := range c.objects {
			if strings.HasPrefix(key, prefix) {
				found[key] = o.body
			}
		}
	})
	return found
}

// put gives equal content an equal ETag, as S3 does.
func (c *Cloud) put(key string, body []byte) string {
	c.objects[key] = object{body, fmt.Sprintf(`"%.16x"`, sha256.Sum256(body)), time.Now().UTC().Truncate(time.Second)}
	return c.objects[key].etag
}

func s3Action(r *http.Request) string {
	if r.URL.Query().Has("list-type") {
		return "ListObjectsV2"
	}
	return map[string]string{http.MethodGet: "GetObject", http.MethodPut: "PutObject", http.MethodDelete: "DeleteObject"}[r.Method]
}

func (c *Cloud) s3(r *request) (reply, *Fault) {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	o, exists := c.objects[key]
	match := r.Header.Get("If-Match")
	switch {
	case bucket != Bucket:
		return nil, &Fault{Status: http.StatusNotFound, Code: "NoSuchBucket", Message: "The specified bucket does not exist"}
	case r.Action == "ListObjectsV2":
		return c.listObjects(r)
	case !exists && (match != "" || r.Action == "GetObject"):
		return nil, &Fault{Status: http.StatusNotFound, Code: "NoSuchKey", Message: "The specified key does not exist."}
	case match != "" && match != o.etag, exists && r.Header.Get("If-None-Match") == "*":
		const message = "At least one of the pre-conditions you specified did not hold"
		return nil, &Fault{Status: http.StatusPreconditionFailed, Code: "PreconditionFailed", Message: message}
	}
	switch r.Action {
	case "GetObject":
	case "PutObject":
		o = object{etag: c.put(key, r.body)}
	case "DeleteObject":
		delete(c.objects, key)
		return func(w http.ResponseWriter) { w.WriteHeader(http.StatusNoContent) }, nil
	default:
		return unknown(r)
	}
	return func(w http.ResponseWriter) {
		w.Header().Set("ETag", o.etag)
		_, _ = w.Write(o.body)
	}, nil
}

// listObjects writes its XML by hand, since the leader lists the bucket twice a second.
func (c *Cloud) listObjects(r *request) (reply, *Fault) {
	query := r.URL.Query()
	prefix, after := query.Get("prefix"), query.Get("start-after")
	var keys []string
	for key := range c.objects {
		if strings.HasPrefix(key, prefix) && key > after {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	keys, next := page(keys, query.Get("continuation-token"), query.Get("max-keys"), 1000)
	body := []byte("<ListBucketResult>")
	for _, key := range keys {
		o := c.objects[key]
		body = fmt.Appendf(body, "<Contents><Key>%s</Key><ETag>%s</ETag><LastModified>%s</LastModified></Contents>",
			html.EscapeString(key), o.etag, o.written.Format(time.RFC3339))
	}
	if next != "" {
		body = fmt.Appendf(body, "<NextContinuationToken>%s</NextContinuationToken>", next)
	}
	body = fmt.Appendf(body, "<IsTruncated>%t</IsTruncated></ListBucketResult>", next != "")
	return func(w http.ResponseWriter) { _, _ = w.Write(body) }, nil
}
