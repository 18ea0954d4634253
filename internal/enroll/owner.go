package enroll

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/offramp/offramp/internal/tags"
	"github.com/offramp/offramp/internal/text"
)

// Owner is a tool that manages a group, and in whose files the hook therefore belongs.
type Owner string

// The owners that can be told by their tags.
const (
	Terraform  Owner = "terraform"
	ClusterAPI Owner = "cluster-api"
)

// ParseOwner reads an owner's name.
func ParseOwner(value string) (Owner, error) {
	if owner := Owner(strings.ToLower(strings.TrimSpace(value))); owner == Terraform || owner == ClusterAPI {
		return owner, nil
	}
	return "", fmt.Errorf("%q is neither %s nor %s", value, Terraform, ClusterAPI)
}

// ownerOf recognizes Terraform by the tags that people commonly set, since it adds none of its own.
func ownerOf(set tags.Set) (owner Owner) {
	separators := strings.NewReplacer("-", "", "_", "", " ", "")
	for key, value := range set {
		if strings.HasPrefix(key, "sigs.k8s.io/cluster-api-provider-aws/cluster/") {
			return ClusterAPI
		}
		key = separators.Replace(strings.ToLower(key))
		value = strings.ToLower(strings.TrimSpace(value))
		namesTool := key == "managedby" || key == "createdby" || key == "provisioner"
		if key == "terraformawsmodules" || key == "terraform" && value == "true" ||
			namesTool && (value == "terraform" || value == "opentofu") {
			owner = Terraform
		}
	}
	return owner
}

const terraformForm = `resource "aws_autoscaling_lifecycle_hook" "%s" {
  name                   = %s
  autoscaling_group_name = %s
  lifecycle_transition   = %q
  heartbeat_timeout      = %d
  default_result         = %q
}
`

const clusterAPIForm = `---
# Merge into the AWSMachinePool of the group %s
spec:
  lifecycleHooks:
    - name: %q
      lifecycleTransition: %s
      heartbeatTimeout: %ds
      defaultResult: %s
`

// Declare writes the groups' hooks in the owner's own form.
func (o Owner) Declare(groups []Group) string {
	var blocks []string
	taken := map[string]bool{}
	for _, g := range groups {
		h := g.Wanted
		if o == ClusterAPI {
			blocks = append(blocks, fmt.Sprintf(clusterAPIForm, text.Line(g.Name), h.Name,
				h.transition(), h.TimeoutSeconds, h.DefaultResult))
			continue
		}
		label := "offramp_" + strings.Map(hclLetter, g.Name)
		if h.Launch {
			label += "_launch"
		}
		for taken[label] {
			label += "_"
		}
		taken[label] = true
		blocks = append(blocks, fmt.Sprintf(terraformForm, label, hclString(h.Name), hclString(g.Name),
			h.transition(), h.TimeoutSeconds, h.DefaultResult))
	}
	return strings.Join(blocks, "\n")
}

func hclLetter(r rune) rune {
	if r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
		return r
	}
	return '_'
}

// hclString differs from Go's quoting: HCL has fewer escapes, and templates within strings.
func hclString(s string) string {
	var b strings.Builder
	for _, r := range strings.NewReplacer(`\`, `\\`, `"`, `\"`, "${", "$${", "%{", "%%{").Replace(s) {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, `\U%08x`, r)
		}
	}
	return `"` + b.String() + `"`
}
