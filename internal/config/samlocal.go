package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caarlos0/env/v11"
)

// placeholders are what `sam local invoke` sets where no env file says otherwise. It deploys
// nothing, so a parameter with no default becomes its own name, and a resource its logical id.
var placeholders = []struct{ variable, value string }{
	{"CLUSTER_NAME", "ClusterName"}, {"STATE_BUCKET", "Bucket"}, {"ROUTE_PURGE_DOCUMENT", "RoutePurgeDocument"},
}

// UnderSAMLocal reports whether environ is that of a function that `sam local invoke` has started.
func UnderSAMLocal(environ []string) bool { return env.ToMap(environ)["AWS_SAM_LOCAL"] == "true" }

// CheckSAMLocal refuses the values that `sam local invoke` fills in unasked. The function
// may have the user's real credentials then, so it must not try them out.
func CheckSAMLocal(environ []string) error {
	if !UnderSAMLocal(environ) {
		return nil
	}
	values := env.ToMap(environ)
	var unset []string
	for _, p := range placeholders {
		if values[p.variable] == p.value {
			unset = append(unset, fmt.Sprintf("%s is %q", p.variable, p.value))
		}
	}
	var errs []error
	if len(unset) > 0 {
		errs = append(errs, fmt.Errorf("%s: sam local invoke uses the name from template.yaml for a value that no env file sets. "+
			"Give --env-vars a file that sets each under %q, like events/env.json or the one that `offramp sandbox` writes", strings.Join(unset, ", "), Function))
	}
	if paths := strings.TrimSpace(values["KUBECONFIG"]); paths != "" && !slices.ContainsFunc(filepath.SplitList(paths), exists) {
		errs = append(errs, fmt.Errorf("KUBECONFIG is %q, but the container has no such file: "+
			"sam local invoke passes on the KUBECONFIG of your shell unless the env file sets it. "+
			`Set it there to "", or to function.kubeconfig if sam build has packed that file`, paths))
	}
	return errors.Join(errs...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
