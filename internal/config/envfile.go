package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/offramp/offramp/internal/text"
)

// Function is the function's logical id in template.yaml.
const Function = "Function"

// scalar is a JSON string, number or boolean, as text.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if data[0] == '{' || data[0] == '[' {
		return fmt.Errorf("%.40s is not a string, number or boolean", data)
	}
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

// ParseEnvFile reads a file in the form that `sam local invoke --env-vars` takes,
// and returns its variables in the form of os.Environ.
func ParseEnvFile(data []byte) ([]string, error) {
	var file struct {
		Parameters map[string]scalar
		Function   map[string]scalar
	}
	if err := json.Unmarshal(text.UTF8(data), &file); err != nil {
		return nil, err
	}
	if file.Parameters == nil && file.Function == nil {
		return nil, fmt.Errorf(`no %q or "Parameters" object`, Function)
	}
	var environ []string
	for _, section := range []map[string]scalar{file.Parameters, file.Function} {
		for _, name := range slices.Sorted(maps.Keys(section)) {
			environ = append(environ, name+"="+string(section[name]))
		}
	}
	return environ, nil
}
