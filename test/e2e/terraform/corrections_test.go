//go:build e2e

package terraform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
)

var (
	inventedHookFields = regexp.MustCompile(`<(RoleARN|NotificationTargetARN)>[^<]*</\w+>`)
	bucketTags         = regexp.MustCompile(`^<CreateBucketConfiguration.*<Tags>(.*)</Tags>`)
)

// corrected is moto without the three faults that would keep a second plan from being empty.
type corrected struct {
	moto http.Handler

	mu sync.Mutex
	// logging is the LoggingConfig of the account's one function.
	logging json.RawMessage
	// code is where its package came from.
	code functionCode
	// changes are the calls that have made or deleted a document or a role, or deleted a security group.
	changes []string
	// alias is an id by which DescribeSubnets finds subnet, since moto chooses its own ids.
	alias, subnet string
}

func (c *corrected) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := c.withRealSubnet(must(io.ReadAll(r.Body)))
	answer := c.forward(r, request)
	body := answer.Body.Bytes()
	c.note(r, request)
	switch function, ofFunctions := strings.CutPrefix(r.URL.Path, "/2015-03-31/functions"); {
	case answer.Code >= http.StatusMultipleChoices:
	case bytes.Contains(request, []byte("Action=DescribeLifecycleHooks")):
		// moto gives every hook a role and a queue.
		body = inventedHookFields.ReplaceAll(body, nil)
	case bucketTags.Match(request):
		// It drops the tags that a bucket is created with.
		tagging := r.Clone(r.Context())
		tagging.URL.RawQuery = "tagging"
		c.forward(tagging, fmt.Appendf(nil, "<Tagging><TagSet>%s</TagSet></Tagging>", bucketTags.FindSubmatch(request)[1]))
	case ofFunctions && strings.Count(function, "/") <= 1:
		// It drops a function's LoggingConfig.
		body = c.keepLogging(request, body)
	}
	maps.Copy(w.Header(), answer.Header())
	if r.Method != http.MethodHead {
		w.Header().Del("Content-Length")
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body)
}

func (c *corrected) aliasSubnet(alias, subnet string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.alias, c.subnet = alias, subnet
}

func (c *corrected) withRealSubnet(request []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Replace(request, []byte("SubnetId.1="+c.alias), []byte("SubnetId.1="+c.subnet), 1)
}

func (c *corrected) forward(r *http.Request, body []byte) *httptest.ResponseRecorder {
	r = r.Clone(r.Context())
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	answer := httptest.NewRecorder()
	c.moto.ServeHTTP(answer, r)
	return answer
}

// keepLogging notes the LoggingConfig of CreateFunction, and adds it to the answer of GetFunction.
func (c *corrected) keepLogging(request, answer []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	var created struct{ LoggingConfig json.RawMessage }
	if json.Unmarshal(request, &created) == nil {
		c.logging = created.LoggingConfig
	}
	if c.logging == nil {
		return answer
	}
	return bytes.Replace(answer, []byte(`"Configuration": {`), fmt.Appendf(nil, `"Configuration": {"LoggingConfig": %s, `, c.logging), 1)
}
