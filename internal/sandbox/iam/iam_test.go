package iam_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

func load(t *testing.T, statements string) *iam.Template {
	path := filepath.Join(t.TempDir(), "template.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`
Parameters: {Name: {Type: String, Default: a}}
Conditions: {IsA: !Equals [!Ref Name, a]}
Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      Policies: [{PolicyName: p, PolicyDocument: {Statement: [`+statements+`]}}]
`), 0o600))
	template, err := iam.Load(path)
	require.NoError(t, err)
	return template
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	const allow = `{Effect: Allow, Action: "s3:GetObject", `
	for cause, statement := range map[string]string{
		"NotResource":       allow + `NotResource: x}`,
		"needs an Action":   `{Effect: Allow, Resource: x}`,
		"!ImportValue":      allow + `Resource: !ImportValue x}`,
		"Typo has no value": allow + `Resource: !Sub "${Typo}"}`,
		"no condition IsB":  allow + `Resource: !If [IsB, x, y]}`,
		"policy variables":  allow + `Resource: "${aws:userid}"}`,
		"cannot unmarshal":  allow + `Resource: {Ref: Name}}`,
		"ArnLike":           allow + `Resource: x, Condition: {ArnLike: {"aws:ResourceTag/k": v}}}`,
		"aws:SourceVpc":     allow + `Resource: x, Condition: {StringEquals: {"aws:SourceVpc": v}}}`,
	} {
		_, err := load(t, statement).Policy(nil)
		assert.ErrorContains(t, err, cause)
	}
}

func TestADenialBeatsAGrantWhereItsConditionHolds(t *testing.T) {
	template := load(t, `{Effect: Allow, Action: "s3:Get*", Resource: !Sub "${Name}/*"},
        !If [IsA, {Effect: Deny, Action: "s3:GetObject", Resource: "*/secret"}, !Ref "AWS::NoValue"]`)
	allows := func(name, resource string) bool {
		policy, err := template.Policy(iam.Values{"Name": name})
		require.NoError(t, err)
		return policy.Allows(iam.Request{Action: "s3:GetObject", Resource: resource})
	}
	assert.True(t, allows("a", "a/x"))
	assert.False(t, allows("a", "ba/x"))
	assert.False(t, allows("a", "a/secret"))
	assert.True(t, allows("b", "b/secret"))
}
