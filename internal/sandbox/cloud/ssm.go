package cloud

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/sandbox/journal"
)

// Document is the name under which SSM knows offramp's document.
const Document = "offramp-route-purge"

// Agent is an instance's SSM agent.
type Agent struct {
	Offline bool
	// Lag is how long an invocation stays invisible after it was sent.
	Lag time.Duration
	// Run runs the document's script, with its parameters filled in.
	Run func(ctx context.Context, script string) Output
	// Documents run the user's own documents, by name.
	Documents map[string]func(context.Context) Output
}

// Output is how a script ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

func (o Output) status() string {
	if o.Code != 0 {
		return "Failed"
	}
	return "Success"
}

type invocation struct {
	id, instance, document, comment string
	visible                         time.Time
	output                          *Output
}

type ssmDocument struct {
	Parameters map[string]struct{ Default, AllowedPattern string }
	MainSteps  []struct{ Inputs struct{ RunCommand []string } }
}

// PutDocument deploys offramp's document, as ssmdoc.Pinned returns it. Until then, it runs no download.
func (c *Cloud) PutDocument(content string) { c.do(func() { c.document = content }) }

// parsedDocuments has an ssmDocument for each content, since a simulation sends thousands of commands.
var parsedDocuments sync.Map

func parseDocument(content string) (ssmDocument, error) {
	cached, _ := parsedDocuments.Load(content)
	doc, ok := cached.(ssmDocument)
	if ok {
		return doc, nil
	}
	if err := yaml.Unmarshal([]byte(content), &doc); err != nil {
		return doc, err
	}
	parsedDocuments.Store(content, doc)
	return doc, nil
}

// Render returns a document's script as the agent would run it, or why SSM would refuse the parameters.
func Render(content string, values map[string][]string) (string, error) {
	doc, err := parseDocument(content)
	if err != nil {
		return "", err
	}
	for name := range values {
		if _, ok := doc.Parameters[name]; !ok {
			return "", fmt.Errorf("the document has no parameter %s", name)
		}
	}
	script := strings.Join(doc.MainSteps[0].Inputs.RunCommand, "\n")
	for name, p := range doc.Parameters {
		value := p.Default
		if given := values[name]; len(given) > 0 {
			value = given[0]
		}
		// Like the agent, this match is not anchored unless the pattern is.
		if !regexp.MustCompile(p.AllowedPattern).MatchString(value) {
			return "", fmt.Errorf("the value %s is not allowed for the parameter %s", value, name)
		}
		script = strings.ReplaceAll(script, "{{ "+name+" }}", value)
	}
	return script, nil
}

type ssmInput struct {
	DocumentName string
	Comment      string
	InstanceIDs  []string
	Parameters   map[string][]string
	CommandID    string
	InstanceID   string
	Filters      []struct{ Values []string }
}

func (c *Cloud) ssm(r *request) (reply, *Fault) {
	var in ssmInput
	if err := json.Unmarshal(r.body, &in); err != nil {
		return nil, invalid("SerializationException", err.Error())
	}
	switch r.Action {
	case "DescribeInstanceInformation":
		return c.describeAgents(in)
	case "SendCommand":
		return c.sendCommand(in)
	case "ListCommandInvocations":
		return c.listInvocations(in)
	case "GetCommandInvocation":
		return c.getInvocation(in)
	}
	return unknown(r)
}

func (c *Cloud) describeAgents(in ssmInput) (reply, *Fault) {
	type agent struct {
		ID         string `json:"InstanceId"`
		PingStatus string
	}
	var out struct{ InstanceInformationList []agent }
	for _, filter := range in.Filters {
		for _, id := range filter.Values {
			if i := c.instances[id]; i != nil && !i.dead && i.Agent != nil {
				status := "Online"
				if i.Agent.Offline {
					status = "ConnectionLost"
				}
				out.InstanceInformationList = append(out.InstanceInformationList, agent{id, status})
			}
		}
	}
	return jsonReply(out)
}

func (c *Cloud) sendCommand(in ssmInput) (reply, *Fault) {
	script, err := Render(c.document, in.Parameters)
	switch {
	case err != nil:
		return nil, invalid("InvalidParameters", err.Error())
	case len(in.InstanceIDs) > 50:
		return nil, invalid("ValidationException", "at most 50 instances")
	}
	for _, id := range in.InstanceIDs {
		if i := c.instances[id]; i == nil || i.dead || i.Agent == nil || i.Agent.Offline {
			return nil, invalid("InvalidInstanceId", "Instances not in a valid state for account")
		} else if in.DocumentName != Document && i.Agent.Documents[in.DocumentName] == nil {
			return nil, invalid("InvalidDocument", "")
		}
	}
	var out struct {
		Command struct {
			ID string `json:"CommandId"`
		}
	}
	c.serial++
	out.Command.ID = fmt.Sprintf("11111111-0000-4000-8000-%012d", c.serial)
	for _, id := range in.InstanceIDs {
		agent := c.instances[id].Agent
		run := &invocation{id: out.Command.ID, instance: id, document: in.DocumentName, comment: in.Comment}
		run.visible = time.Now().Add(agent.Lag)
		c.commands[out.Command.ID+id] = run
		if own := agent.Documents[in.DocumentName]; own != nil {
			c.journal.Add(journal.DocumentSent, id, in.DocumentName)
			go func() {
				output := own(c.ctx)
				c.journal.Add(journal.DocumentRan, id, in.DocumentName)
				c.do(func() { run.output = &output })
			}()
			continue
		}
		c.journal.Add(journal.CommandSent, id, "")
		go func() {
			output := agent.Run(c.ctx, script)
			c.journal.Add(journal.CommandRan, id, fmt.Sprint(output.Code))
			c.do(func() { run.output = &output })
		}()
	}
	return jsonReply(out)
}

func (c *Cloud) getInvocation(in ssmInput) (reply, *Fault) {
	type invocationResult struct {
		Status, StandardOutputContent, StandardErrorContent string
		ResponseCode                                        int
	}
	switch run := c.commands[in.CommandID+in.InstanceID]; {
	case run == nil || time.Now().Before(run.visible):
		return nil, invalid("InvocationDoesNotExist", "")
	case run.output == nil:
		return jsonReply(invocationResult{Status: "InProgress", ResponseCode: -1})
	default:
		o := run.output
		return jsonReply(invocationResult{o.status(), o.Stdout[:min(len(o.Stdout), 24000)], o.Stderr[:min(len(o.Stderr), 8000)], o.Code})
	}
}

func (c *Cloud) listInvocations(in ssmInput) (reply, *Fault) {
	type step struct {
		Name         string
		ResponseCode int
	}
	type listed struct {
		ID                            string `json:"CommandId"`
		DocumentName, Comment, Status string
		CommandPlugins                []step
	}
	var out struct{ CommandInvocations []listed }
	for _, run := range c.commands {
		if run.instance != in.InstanceID || in.CommandID != "" && in.CommandID != run.id || time.Now().Before(run.visible) {
			continue
		}
		status, code := "InProgress", -1
		if run.output != nil {
			status = run.output.status()
			code = run.output.Code
		}
		out.CommandInvocations = append(out.CommandInvocations, listed{run.id, run.document, run.comment, status, []step{{"main", code}}})
	}
	return jsonReply(out)
}
