package cloud

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/sandbox/iam"
)

// role is the function's. Its requests are told from an administrator's by their session token.
type role struct {
	template   *iam.Template
	parameters iam.Values
	sessions   map[string]*iam.Policy
	used       map[string]bool
	denied     []string
}

// Enforce gives the sessions that start from now on only the rights of the
// template's role, in a stack with these parameters. A nil template gives them every right.
func (c *Cloud) Enforce(template *iam.Template, parameters iam.Values) {
	c.do(func() { c.role.template, c.role.parameters = template, parameters })
}

// Session returns the session token of a function whose stack has these parameters,
// besides those given to Enforce. It is empty if nothing is enforced.
func (c *Cloud) Session(parameters iam.Values) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.role.template == nil {
		return "", nil
	}
	values := iam.Values{
		"AWS::Partition": "aws", "AWS::Region": Region, "AWS::AccountId": Account, "Bucket": Bucket, "RoutePurgeDocument": Document,
		"Logs.Arn": arn("logs", "log-group:offramp:*"), "FailedInvocations.Arn": arn("sqs", "offramp-failed"),
	}
	maps.Copy(values, parameters)
	maps.Copy(values, c.role.parameters)
	policy, err := c.role.template.Policy(values)
	if err != nil {
		return "", err
	}
	token := fmt.Sprintf("session-%d", len(c.role.sessions))
	c.role.sessions[token] = policy
	return token, nil
}

// Used returns the IAM actions that the role has been allowed so far.
func (c *Cloud) Used() (actions []string) {
	c.do(func() { actions = slices.Sorted(maps.Keys(c.role.used)) })
	return actions
}

// Denied returns what the role has been refused so far, each once, as "ACTION on RESOURCE".
func (c *Cloud) Denied() (denied []string) {
	c.do(func() { denied = slices.Compact(slices.Sorted(slices.Values(c.role.denied))) })
	return denied
}

func (c *Cloud) authorize(r *request) *Fault {
	// A presigned URL has the token in its query, and so its signer's rights.
	policy := c.role.sessions[cmp.Or(r.Header.Get("X-Amz-Security-Token"), r.URL.Query().Get("X-Amz-Security-Token"))]
	if policy == nil {
		return nil
	}
	for _, need := range c.needs(r) {
		if !policy.Allows(need) {
			c.role.denied = append(c.role.denied, need.Action+" on "+need.Resource)
			return denial(r, need)
		}
		c.role.used[need.Action] = true
	}
	return nil
}

func denial(r *request, need iam.Request) *Fault {
	f := &Fault{Status: http.StatusForbidden, Code: "AccessDenied", Message: fmt.Sprintf(
		"User: %s is not authorized to perform: %s on resource: %s because no identity-based policy allows the %[2]s action",
		Role, need.Action, need.Resource)}
	switch r.Service {
	case "ec2":
		f.Code = "UnauthorizedOperation"
		f.Message = "You are not authorized to perform this operation. " + f.Message
	case "eks", "lambda":
		f.Code = "AccessDeniedException"
	case "ssm", "secretsmanager", "events":
		f.Status = http.StatusBadRequest
		f.Code = "AccessDeniedException"
	}
	return f
}

// assumeRole answers with the account's static credentials: every role exists, and trusts the caller.
func assumeRole(r *request) (reply, *Fault) {
	type credentials struct {
		AccessKeyID                   string `xml:"AccessKeyId"`
		SecretAccessKey, SessionToken string
		Expiration                    time.Time
	}
	return result(r, struct{ Credentials credentials }{credentials{AccessKey, SecretKey, "", time.Now().UTC().Add(time.Hour)}})
}
