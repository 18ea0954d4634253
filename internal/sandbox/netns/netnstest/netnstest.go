// Package netnstest gives a test a network namespace that ends with it.
package netnstest

import (
	"errors"
	"os"
	"testing"

	"github.com/offramp/offramp/internal/sandbox/netns"
)

// New skips the test where no namespace can be made. With CI=true it fails
// instead, since a skip there would go unseen.
func New(t testing.TB) *netns.Namespace {
	t.Helper()
	n, err := netns.New()
	if errors.Is(err, netns.ErrUnavailable) && os.Getenv("CI") != "true" {
		t.Skipf("skipped, because this test changes routes and so needs its own namespace: %v", err)
	}
	if err != nil {
		t.Fatalf("this test needs a network namespace: %v", err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Errorf("closing the network namespace: %v", err)
		}
	})
	return n
}
