package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/offramp/offramp/internal/text"
)

// Function is the function's logical id in template.yaml.
const Function = "Function"

// ParseEnvFile reads a file in the form that `sam local invoke --env-vars` takes,
// and returns its variables in the form of os.Environ.
func ParseEnvFile(data []byte) ([]string, error) {
	var file struct {
		Parameters map[string]json.RawMessage
		Function   map[string]json.RawMessage
	}
	data = text.UTF8(data)
	err := json.Unmarshal(data, &file)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil {
		return nil, fmt.Errorf(`not of the form {%q: {"NAME": "value"}}`, Function)
	}
	if file.Parameters == nil && file.Function == nil {
		return nil, fmt.Errorf(`no %q or "Parameters" object`, Function)
	}
	var environ []string
	for _, section := range []map[string]json.RawMessage{file.Parameters, file.Function} {
		for _, name := range slices.Sorted(maps.Keys(section)) {
			value, err := scalar(section[name])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			environ = append(environ, name+"="+value)
		}
	}
	return environ, nil
}

// scalar returns a JSON string, number or boolean as text.
func scalar(data json.RawMessage) (value string, err error) {
	switch data[0] {
	case '{', '[':
		return "", fmt.Errorf("%.40s is not a string, number or boolean", data)
	case '"', 'n':
		err = json.Unmarshal(data, &value)
		return value, err
	}
	return string(data), nil
}
