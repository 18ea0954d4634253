package iam

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Request is one action on one resource. Resource is "*" for an action that IAM can't narrow.
type Request struct {
	Action, Resource string
	// Tags are the resource's.
	Tags map[string]string
	// Via is the service that calls KMS on the role's behalf, such as s3.us-east-1.amazonaws.com.
	Via string
	// S3Context is the bucket or object for which S3 calls KMS.
	S3Context string
}

const (
	viaService = "kms:ViaService"
	s3Context  = "kms:EncryptionContext:aws:s3:arn"
)

// Policy is all the statements of a role.
type Policy struct{ statements []statement }

type statement struct {
	Sid      string   `yaml:"Sid"`
	Effect   string   `yaml:"Effect"`
	Action   patterns `yaml:"Action"`
	Resource patterns `yaml:"Resource"`
	// Condition has values by operator, and then by key.
	Condition map[string]map[string]list `yaml:"Condition"`
}

// Allows reports whether a statement allows the request, and none denies it.
func (p *Policy) Allows(r Request) bool {
	has := func(effect string) bool {
		return slices.ContainsFunc(p.statements, func(s statement) bool { return s.Effect == effect && s.covers(r) })
	}
	return has("Allow") && !has("Deny")
}

func (s statement) covers(r Request) bool {
	if !s.Action.match(r.Action) || !s.Resource.match(r.Resource) {
		return false
	}
	for operator, keys := range s.Condition {
		for key, values := range keys {
			value, present := r.lookUp(key)
			var holds bool
			switch operator {
			case "Null":
				holds = slices.Contains(values, strconv.FormatBool(!present))
			case "StringEquals":
				holds = present && slices.Contains(values, value)
			case "StringLike":
				holds = present && compile(values).match(value)
			}
			if !holds {
				return false
			}
		}
	}
	return true
}

var tagKey = regexp.MustCompile(`(?i)^([a-z0-9]+):ResourceTag/(.+)$`)

// lookUp returns a condition key's value. As in IAM, the key's letter case doesn't
// matter, and a service's own keys are absent from another service's requests.
func (r Request) lookUp(key string) (value string, present bool) {
	switch key {
	case viaService:
		return r.Via, r.Via != ""
	case s3Context:
		return r.S3Context, r.S3Context != ""
	}
	parts := tagKey.FindStringSubmatch(key)
	if service := strings.ToLower(parts[1]); service != "aws" && !strings.HasPrefix(r.Action, service+":") {
		return "", false
	}
	for name, value := range r.Tags {
		if strings.EqualFold(name, parts[2]) {
			return value, true
		}
	}
	return "", false
}

func (p *Policy) add(text []byte) error {
	var document struct {
		Version   string      `yaml:"Version"`
		Statement []statement `yaml:"Statement"`
	}
	if strings.Contains(string(text), "${") {
		return errors.New("policy variables are not understood")
	}
	if err := decodeStrictly(text, &document); err != nil {
		return err
	}
	for _, s := range document.Statement {
		if err := s.validate(); err != nil {
			return err
		}
	}
	p.statements = append(p.statements, document.Statement...)
	return nil
}

func (s statement) validate() error {
	if s.Effect != "Allow" && s.Effect != "Deny" || len(s.Action) == 0 || len(s.Resource) == 0 {
		return errors.New("a statement needs an Action, a Resource, and the Effect Allow or Deny")
	}
	for operator, keys := range s.Condition {
		if operator != "Null" && operator != "StringEquals" && operator != "StringLike" {
			return fmt.Errorf("the operator %s is not understood", operator)
		}
		for key := range keys {
			if key != viaService && key != s3Context && !tagKey.MatchString(key) {
				return fmt.Errorf("the condition key %s is not understood", key)
			}
		}
	}
	return nil
}

// list is one string or several.
type list []string

func (l *list) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		*l = list{n.Value}
		return nil
	}
	return n.Decode((*[]string)(l))
}

// patterns have IAM's wildcards. Letter case matters even in an action, which is stricter than IAM.
type patterns []*regexp.Regexp

func (p *patterns) UnmarshalYAML(n *yaml.Node) error {
	var texts list
	err := n.Decode(&texts)
	*p = compile(texts)
	return err
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

func compile(texts list) (p patterns) {
	for _, text := range texts {
		p = append(p, regexp.MustCompile("^"+wildcards.Replace(regexp.QuoteMeta(text))+"$"))
	}
	return p
}

func (p patterns) match(s string) bool {
	return slices.ContainsFunc(p, func(pattern *regexp.Regexp) bool { return pattern.MatchString(s) })
}
