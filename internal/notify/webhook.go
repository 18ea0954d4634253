package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/offramp/offramp/internal/config"
)

const (
	// deliveryTimeout bounds one try.
	deliveryTimeout = 10 * time.Second
	// longestRetryAfter caps the pause that a receiver can ask for.
	longestRetryAfter = 5 * time.Minute
)

// slackCode matches the body of Slack's errors, such as channel_is_archived. Any other body might quote the URL.
var slackCode = regexp.MustCompile(`^[a-z]+(_[a-z]+){1,5}$`)

// Webhook posts messages to the URL that a secret holds. Its errors never contain any part of the URL.
type Webhook struct {
	secrets   *secretsmanager.Client
	secret    string
	format    config.WebhookFormat
	transport http.RoundTripper
	known     atomic.Pointer[knownURL]
}

// NewWebhook returns the webhook of that secret. A nil transport is the default one.
func NewWebhook(cfg aws.Config, secret string, format config.WebhookFormat, transport http.RoundTripper) *Webhook {
	if transport == nil {
		transport = http.DefaultTransport
	}
	return &Webhook{secrets: secretsmanager.NewFromConfig(cfg), secret: secret, format: format, transport: transport}
}

func (*Webhook) name() string      { return "webhook" }
func (*Webhook) perInstance() bool { return false }

func (w *Webhook) deliver(ctx context.Context, messages []Message) []error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	return []error{w.post(ctx, messages[0])}
}

func (w *Webhook) post(ctx context.Context, m Message) error {
	u, err := w.url(ctx)
	if err != nil {
		return err
	}
	body, err := w.encode(m)
	if err != nil {
		return rejectedError{err}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, u.String(), bytes.NewReader(body))
	if err != nil {
		return unreachable(u, err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "offramp")
	if u.User != nil {
		password, _ := u.User.Password()
		req.SetBasicAuth(u.User.Username(), password)
	}
	// Unlike a client, a transport follows no redirect.
	resp, err := w.transport.RoundTrip(req)
	if err != nil {
		return unreachable(u, err)
	}
	defer resp.Body.Close()
	return outcome(u, resp)
}

func (w *Webhook) encode(m Message) ([]byte, error) {
	if w.format == config.Slack {
		return json.Marshal(forSlack(m))
	}
	return json.Marshal(m)
}

func outcome(u *url.URL, resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64)) // the status has said all that matters
	if resp.StatusCode/100 == 2 {
		return nil
	}
	answer := fmt.Sprintf("the webhook answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	if slackCode.Match(body) && !strings.Contains(u.String(), string(body)) {
		answer += ": " + string(body)
	}
	err := errors.New(answer)
	switch resp.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return rejectedError{err}
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return busyError{err, time.Now().Add(retryAfter(resp.Header.Get("Retry-After")))}
	}
	if resp.StatusCode/100 == 3 {
		return fmt.Errorf("%w, and redirects are not followed", err)
	}
	return err
}

// retryAfter reads the header, which has seconds or a date.
func retryAfter(header string) time.Duration {
	if at, err := http.ParseTime(header); err == nil {
		return min(time.Until(at), longestRetryAfter)
	}
	if seconds, err := strconv.ParseFloat(header, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longestRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}

// unreachable returns the error of a connection with the URL's parts taken out. Some services have the secret in the host's name.
func unreachable(u *url.URL, err error) error {
	message := err.Error()
	for _, part := range []string{u.String(), u.RawQuery, u.EscapedPath(), u.Hostname()} {
		if len(part) > 1 {
			message = strings.ReplaceAll(message, part, "[hidden]")
		}
	}
	return fmt.Errorf("%w: %s", ErrUnreachable, clip(message, 300))
}
