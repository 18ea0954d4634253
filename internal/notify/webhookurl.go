package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/text"
)

// The secret is read again when its value is urlAge old. If that takes over rereadTimeout, the old value serves.
const urlAge, rereadTimeout = time.Minute, 500 * time.Millisecond

var (
	// ErrUnreachable means that no connection could be made to the webhook.
	ErrUnreachable = errors.New("the webhook is unreachable")
	// ErrSlackNeedsItsFormat means that the URL is Slack's, which would refuse every message.
	ErrSlackNeedsItsFormat = errors.New("the webhook is Slack's, and WEBHOOK_FORMAT is not slack")
)

type knownURL struct {
	*url.URL
	read time.Time
}

// Probe reads the secret and, if the transport can do that alone, connects to the URL's host. It sends no request.
func (w *Webhook) Probe(ctx context.Context) (connected bool, err error) {
	u, err := w.read(ctx)
	if err != nil {
		return false, err
	}
	if strings.EqualFold(u.Hostname(), "hooks.slack.com") && strings.HasPrefix(u.Path, "/services/") && w.format != config.Slack {
		return false, ErrSlackNeedsItsFormat
	}
	transport, ok := w.transport.(*http.Transport)
	if !ok {
		return false, nil
	}
	port := cmp.Or(u.Port(), "443")
	if u.Scheme == "http" {
		port = cmp.Or(u.Port(), "80")
	}
	conn, err := transport.NewClientConn(ctx, u.Scheme, net.JoinHostPort(u.Hostname(), port))
	if err != nil {
		return false, unreachable(u, err)
	}
	_ = conn.Close() // it has served its purpose
	return true, nil
}

// url returns the secret's value. While the secret can't be read, that is the last one known.
func (w *Webhook) url(ctx context.Context) (*url.URL, error) {
	known := w.known.Load()
	if known != nil {
		if time.Since(known.read) < urlAge {
			return known.URL, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rereadTimeout)
		defer cancel()
	}
	u, err := w.read(ctx)
	if err != nil {
		if known == nil {
			return nil, err
		}
		u = known.URL
	}
	w.known.Store(&knownURL{u, time.Now()})
	return u, nil
}

func (w *Webhook) read(ctx context.Context) (*url.URL, error) {
	out, err := w.secrets.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &w.secret})
	if err != nil {
		return nil, fmt.Errorf("reading the secret %s: %w", w.secret, err)
	}
	u, err := parseURL(text.UTF8(append(out.SecretBinary, aws.ToString(out.SecretString)...)))
	if err != nil {
		return nil, fmt.Errorf("the secret %s %w", w.secret, err)
	}
	return u, nil
}

// parseURL takes the URL alone, or as the only value of the JSON object that AWS's console makes.
func parseURL(secret []byte) (*url.URL, error) {
	value := string(secret)
	var pairs map[string]string
	if json.Unmarshal(secret, &pairs) == nil && len(pairs) == 1 {
		for _, only := range pairs {
			value = only
		}
	}
	value = strings.Trim(strings.TrimSpace(value), `"'`)
	u, err := url.Parse(value) // its error would quote the value
	switch {
	case err != nil || u.Hostname() == "" || strings.Contains(value, " "):
		return nil, errors.New("does not hold a URL: store the URL alone, as plain text")
	case u.Scheme != "https" && (u.Scheme != "http" || !isLoopback(u.Hostname())):
		return nil, errors.New("holds a URL that is not https: plain http is allowed only on loopback")
	}
	return u, nil
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
