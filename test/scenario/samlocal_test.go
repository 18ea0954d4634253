package scenario

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
)

func TestWhatSAMFillsInByItselfIsRefusedByCauseBeforeAnyCall(t *testing.T) {
	function, err := template.LocalFunction(nil)
	require.NoError(t, err)
	declared := []string{"AWS_SAM_LOCAL=true"}
	for name, value := range function.Variables {
		declared = append(declared, name+"="+value)
	}
	packed, elsewhere := filepath.Join(t.TempDir(), "function.kubeconfig"), filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(packed, nil, 0o600))
	withEnvFile := func(more ...string) []string {
		return append([]string{"CLUSTER_NAME=demo", "STATE_BUCKET=", "ROUTE_PURGE_DOCUMENT="}, more...)
	}

	for name, c := range map[string]struct {
		overrides []string
		// want is a pattern of the error, or empty if there is to be none.
		want string
	}{
		"no env file":                 {nil, `^CLUSTER_NAME is "ClusterName", STATE_BUCKET is "Bucket", ROUTE_PURGE_DOCUMENT is "RoutePurgeDocument": .*--env-vars`},
		"an env file with gaps":       {[]string{"CLUSTER_NAME=demo", "STATE_BUCKET="}, `^ROUTE_PURGE_DOCUMENT is "RoutePurgeDocument": .*--env-vars`},
		"the shell's KUBECONFIG":      {withEnvFile("KUBECONFIG=" + elsewhere), `^KUBECONFIG is .*config".*your shell`},
		"a list from the shell":       {withEnvFile("KUBECONFIG=" + elsewhere + ":" + elsewhere), `your shell`},
		"the shell's beside a secret": {withEnvFile("KUBECONFIG="+elsewhere, "KUBECONFIG_SECRET=prod"), `your shell`},
		"both mistakes":               {[]string{"KUBECONFIG=" + elsewhere}, `(?s)--env-vars.*your shell`},
		"a whole env file":            {withEnvFile(), ""},
		"a kubeconfig in the package": {withEnvFile("KUBECONFIG=" + packed), ""},
		// A deployed function must still complete hooks when it can't reach the cluster.
		"not under SAM": {withEnvFile("AWS_SAM_LOCAL=", "CLUSTER_NAME=ClusterName", "KUBECONFIG="+elsewhere), ""},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				options := s.HandlerOptions(sandbox.Process{})
				options.Environ = append(append([]string{}, declared...), c.overrides...)

				_, err := handler.New(t.Context(), options)

				if c.want == "" {
					assert.NoError(t, err)
				} else if assert.Error(t, err) {
					assert.Regexp(t, c.want, err.Error())
				}
				assert.Empty(t, s.Cloud.Calls(func(cloud.Call) bool { return true }))
			})
		})
	}
}
