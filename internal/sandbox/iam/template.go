// Package iam reads the function's role out of template.yaml, and judges requests by it.
// It also evaluates the template's rules and resources, and can take the role from the Terraform
// module instead. It knows only as much of CloudFormation and IAM as they need, and refuses the rest.
package iam

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Values are what !Ref, !GetAtt and !Sub yield, by name: parameters,
// pseudo parameters, and resources, such as Bucket or Logs.Arn.
type Values map[string]string

// Template is a parsed template. It is safe for concurrent use.
type Template struct {
	parameters map[string]parameter
	conditions map[string]yaml.Node
	rules      map[string]rule
	resources  map[string]Resource
	role       yaml.Node
	function   yaml.Node

	mu       sync.Mutex
	policies map[string]*Policy
	// module is nil unless it stands in for the role.
	module *module
}

type parameter struct {
	Type    string  `yaml:"Type"`
	Default *string `yaml:"Default"`
}

// Load reads a template whose one IAM resource is named Role.
func Load(path string) (*Template, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Parameters map[string]parameter `yaml:"Parameters"`
		Conditions map[string]yaml.Node `yaml:"Conditions"`
		Rules      map[string]rule      `yaml:"Rules"`
		Resources  map[string]Resource  `yaml:"Resources"`
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for name, resource := range file.Resources {
		if name != "Role" && strings.HasPrefix(resource.Type, "AWS::IAM::") {
			return nil, fmt.Errorf("%s: the %s named %s is not understood", path, resource.Type, name)
		}
	}
	if file.Resources["Role"].Type != "AWS::IAM::Role" {
		return nil, fmt.Errorf("%s has no Role", path)
	}
	return &Template{
		parameters: file.Parameters, conditions: file.Conditions, role: file.Resources["Role"].Properties,
		rules: file.Rules, resources: file.Resources, function: file.Resources["Function"].Properties, policies: map[string]*Policy{},
	}, nil
}

// Policy returns the role's rights in a stack with these values. Parameters have their defaults.
func (t *Template) Policy(values Values) (*Policy, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := fmt.Sprintf("%q", values)
	if t.policies[key] == nil {
		policy, err := t.build(values)
		if err != nil {
			return nil, fmt.Errorf("the function's role: %w", err)
		}
		t.policies[key] = policy
	}
	return t.policies[key], nil
}

func (t *Template) build(values Values) (*Policy, error) {
	r := &resolver{template: t, values: values}
	if t.module != nil {
		return t.module.policy(r)
	}
	text, err := yaml.Marshal(r.resolve(&t.role))
	if err := errors.Join(r.err, err); err != nil {
		return nil, err
	}
	// The decoding refuses what would change the rights unseen, such as ManagedPolicyArns.
	var role struct {
		Trust    yaml.Node `yaml:"AssumeRolePolicyDocument"`
		Policies []struct {
			Name     string    `yaml:"PolicyName"`
			Document yaml.Node `yaml:"PolicyDocument"`
		} `yaml:"Policies"`
	}
	if err := decodeStrictly(text, &role); err != nil {
		return nil, err
	}
	policy := &Policy{}
	for _, p := range role.Policies {
		text := []byte(p.Document.Value)
		if p.Document.Kind != yaml.ScalarNode {
			text, err = yaml.Marshal(&p.Document)
		} else if !json.Valid(text) {
			err = errors.New("its text is not JSON")
		}
		if err == nil {
			err = policy.add(text)
		}
		if err != nil {
			return nil, fmt.Errorf("policy %s: %w", p.Name, err)
		}
	}
	return policy, nil
}

// Actions returns the actions that the role's policies name, on either side of every !If. It leaves
// out the statements for KMS: the function never calls it, but other services do so on its behalf.
func (t *Template) Actions() ([]string, error) {
	found := map[string]bool{}
	var err error
	var walk func(key string, n *yaml.Node)
	walk = func(key string, n *yaml.Node) {
		switch {
		case key == "AssumeRolePolicyDocument", onlyViaService(n):
		case n.Kind == yaml.MappingNode:
			for pair := range slices.Chunk(n.Content, 2) {
				walk(pair[0].Value, pair[1])
			}
		case n.Kind != yaml.ScalarNode:
			for _, child := range n.Content {
				walk(key, child)
			}
		case key == "Action":
			found[n.Value] = true
		case key == "PolicyDocument":
			var document yaml.Node
			err = errors.Join(err, yaml.Unmarshal([]byte(n.Value), &document))
			walk("", &document)
		}
	}
	walk("", &t.role)
	return slices.Sorted(maps.Keys(found)), err
}

func onlyViaService(n *yaml.Node) bool {
	var s struct {
		Condition map[string]map[string]yaml.Node `yaml:"Condition"`
	}
	return n.Kind == yaml.MappingNode && n.Decode(&s) == nil && s.Condition["StringEquals"][viaService].Value != ""
}

func decodeStrictly[T any](text []byte, into *T) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	return decoder.Decode(into)
}
