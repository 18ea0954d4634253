package routes

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

func listed(t *testing.T) (*kernel, listing) {
	t.Helper()
	k, err := openKernel()
	require.NoError(t, err)
	t.Cleanup(k.close)
	found, err := k.list(unix.AF_INET, []Protocol{Bird}, MainTable)
	require.NoError(t, err)
	require.NotZero(t, found.count)
	return k, found
}

// dropNetAdmin changes this thread alone, which ends with the test.
func dropNetAdmin(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	require.NoError(t, unix.Capget(&header, &sets[0]))
	sets[0].Effective &^= 1 << unix.CAP_NET_ADMIN
	require.NoError(t, unix.Capset(&header, &sets[0]))
}

func TestRoutesThatHaveGoneAlreadyAreNeitherCountedNorAnError(t *testing.T) {
	netnstest.Inside(t, 3000, func() {
		k, found := listed(t)
		require.Equal(t, deletion{removed: found.batches[3].count}, k.remove(t.Context(), found.batches[3:4]))

		assert.Equal(t, deletion{removed: found.count - found.batches[3].count}, k.remove(t.Context(), found.batches))
		assert.Equal(t, deletion{}, k.remove(t.Context(), found.batches))
	})
}

func TestARefusedDeleteNamesItsRoute(t *testing.T) {
	netnstest.Inside(t, 300, func() {
		k, found := listed(t)
		dropNetAdmin(t)

		result := k.remove(t.Context(), found.batches)

		assert.Zero(t, result.removed)
		assert.EqualError(t, result.failure, "the kernel refused to delete 10.0.0.0/26 proto bird table main: operation not permitted")
	})
}

func TestAKernelThatIgnoresTheFilterGivesTheSameListing(t *testing.T) {
	netnstest.Inside(t, 300, func() {
		add(t, "192.0.2.0/24", netlink.Route{Protocol: bird, Gw: gateway4, Table: 100})
		k, filtered := listed(t)
		require.NoError(t, unix.SetsockoptInt(k.socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 0))

		unfiltered, err := k.list(unix.AF_INET, []Protocol{Bird}, MainTable)

		require.NoError(t, err)
		assert.Equal(t, filtered, unfiltered)
	})
}
