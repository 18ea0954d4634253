package iam

import (
	"fmt"
	"maps"

	"go.yaml.in/yaml/v3"
)

// Resource is one of a stack's resources.
type Resource struct {
	Type       string    `yaml:"Type"`
	Condition  yaml.Node `yaml:"Condition"`
	Properties yaml.Node `yaml:"Properties"`
}

// Resources returns what a stack with these values holds, by logical id. Every function in their properties
// is resolved, and every scalar is a string. An alarm needs no value, since the template gives it its name.
func (t *Template) Resources(values Values) (map[string]Resource, error) {
	r := &resolver{template: t, values: maps.Clone(values)}
	for id, resource := range t.resources {
		var alarm struct {
			Name yaml.Node `yaml:"AlarmName"`
		}
		if resource.Properties.Decode(&alarm) == nil && !alarm.Name.IsZero() {
			r.values[id] = r.text(&alarm.Name)
			r.values[id+".Arn"] = fmt.Sprintf("arn:%s:cloudwatch:%s:%s:alarm:%s",
				values["AWS::Partition"], values["AWS::Region"], values["AWS::AccountId"], r.values[id])
		}
	}
	made := map[string]Resource{}
	for id, resource := range t.resources {
		if resource.Condition.IsZero() || r.condition(&resource.Condition) {
			made[id] = Resource{Type: resource.Type, Properties: *r.resolve(&resource.Properties)}
		}
	}
	return made, r.err
}

// Defaults returns each parameter's default, or an empty string if it has none.
func (t *Template) Defaults() Values {
	defaults := Values{}
	for name, p := range t.parameters {
		defaults[name] = ""
		if p.Default != nil {
			defaults[name] = *p.Default
		}
	}
	return defaults
}
