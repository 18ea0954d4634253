package routes

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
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
	require.NotEmpty(t, found.targets)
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
		require.Equal(t, deletion{removed: 200}, k.remove(t.Context(), found.targets[300:500]))

		assert.Equal(t, deletion{removed: len(found.targets) - 200}, k.remove(t.Context(), found.targets))
		assert.Equal(t, deletion{}, k.remove(t.Context(), found.targets))
	})
}

func TestARefusedDeleteNamesItsRoute(t *testing.T) {
	netnstest.Inside(t, 300, func() {
		k, found := listed(t)
		dropNetAdmin(t)

		result := k.remove(t.Context(), found.targets)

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

// interruptedKernel answers each dump with one route, 10.0.N.0/24 for the Nth, and
// flags the first few as interrupted, which a real kernel can't be made to do.
func interruptedKernel(t *testing.T, interruptions int) *kernel {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(ends[0]) })
	go func() {
		defer func() { _ = unix.Close(ends[1]) }()
		for dump := 1; ; dump++ {
			if length, _ := unix.Read(ends[1], make([]byte, 256)); length <= 0 {
				return
			}
			answer := nl.NewNetlinkRequest(unix.RTM_NEWROUTE, unix.NLM_F_MULTI)
			if dump <= interruptions {
				answer.Flags |= unix.NLM_F_DUMP_INTR
			}
			answer.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET, Dst_len: 24, Protocol: bird, Table: unix.RT_TABLE_MAIN}})
			answer.AddData(nl.NewRtAttr(unix.RTA_DST, []byte{10, 0, byte(dump), 0}))
			_, _ = unix.Write(ends[1], answer.Serialize())
			_, _ = unix.Write(ends[1], nl.NewNetlinkRequest(unix.NLMSG_DONE, unix.NLM_F_MULTI).Serialize())
		}
	}()
	return &kernel{fd: ends[0], buffer: make([]byte, readBytes)}
}

func TestAnInterruptedDumpIsDiscardedAndRepeated(t *testing.T) {
	found, err := interruptedKernel(t, 2).list(unix.AF_INET, []Protocol{Bird}, MainTable)

	require.NoError(t, err)
	require.Len(t, found.targets, 1)
	assert.Equal(t, [16]byte{10, 0, 3, 0}, found.targets[0].destination)
}

func TestADumpThatIsAlwaysInterruptedIsAnError(t *testing.T) {
	_, err := interruptedKernel(t, 1000).list(unix.AF_INET, []Protocol{Bird}, MainTable)

	assert.EqualError(t, err, "changes to the table interrupted 20 dumps in a row")
}
