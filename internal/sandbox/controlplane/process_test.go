package controlplane

import (
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A process that is being started has a copy of every socket of its parent, for a moment.
func TestAFreeAddressHasNoListenerWhileOtherProgramsStart(t *testing.T) {
	var starts sync.WaitGroup
	for range 4 {
		starts.Go(func() {
			for range 100 {
				assert.NoError(t, exec.Command("true").Run())
			}
		})
	}
	defer starts.Wait()

	for range 2000 {
		addr, err := FreeAddress()
		require.NoError(t, err)
		require.Error(t, Listening(addr)())
	}
}
