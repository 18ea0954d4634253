package iam

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// module is the part of the Terraform module that renders the policy.
type module struct{ tofu, dir string }

// UseModule makes Policy return what the Terraform module in dir renders for the
// same parameters, in place of the template's role. tofu is the path of OpenTofu.
func (t *Template) UseModule(tofu, dir string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.module = &module{tofu, filepath.Join(dir, "modules/policy")}
	clear(t.policies)
}

// moduleInputs are the variables of terraform/modules/policy, which skips an empty name as it does null.
type moduleInputs struct {
	Partition      string   `json:"partition"`
	Region         string   `json:"region"`
	Account        string   `json:"account_id"`
	Cluster        string   `json:"cluster_name"`
	LogGroup       string   `json:"log_group"`
	Queue          string   `json:"queue"`
	Bucket         string   `json:"bucket"`
	Document       string   `json:"route_purge_document"`
	Mode           string   `json:"mode"`
	Balancers      string   `json:"balancers"`
	OnEKS          bool     `json:"on_eks"`
	DeliversBinary bool     `json:"delivers_binary"`
	Replaces       bool     `json:"replaces"`
	GateDocuments  []string `json:"gate_documents"`
	Secrets        []string `json:"secret_arns"`
	Roles          []string `json:"role_arns"`
	SecretKeys     []string `json:"secret_key_arns"`
	BucketKey      string   `json:"bucket_kms_key_arn"`
	EventBus       string   `json:"event_bus"`
}

func (r *resolver) moduleInputs() moduleInputs {
	value := func(name string) string { return r.lookUp(scalar(name), name).Value }
	holds := func(condition string) bool { return r.condition(scalar(condition)) }
	items := func(name string) []string {
		return slices.DeleteFunc(strings.Split(r.values[name], ","), func(item string) bool { return item == "" })
	}
	in := moduleInputs{
		Partition: value("AWS::Partition"), Region: value("AWS::Region"), Account: value("AWS::AccountId"), Cluster: value("ClusterName"),
		LogGroup: "offramp", Queue: "offramp-failed", Bucket: value("StateBucket"), Mode: value("Mode"), Balancers: value("Balancers"),
		OnEKS: holds("OnEks"), DeliversBinary: holds("DeliversBinary"), Replaces: holds("Replaces"),
		GateDocuments: []string{value("PreDrainDocument"), value("PreTerminateDocument")},
		Secrets:       []string{value("KubeconfigSecret"), value("ManagementKubeconfigSecret"), value("WebhookSecret")},
		Roles:         items("KubeconfigRoleArns"), SecretKeys: items("SecretKmsKeyArns"),
		BucketKey: value("BucketKmsKeyArn"), EventBus: value("EventBus"),
	}
	if holds("MakesBucket") {
		in.Bucket = value("Bucket")
	}
	if holds("Purges") {
		in.Document = value("RoutePurgeDocument")
	}
	return in
}

func (m *module) policy(r *resolver) (*Policy, error) {
	inputs, err := json.Marshal(r.moduleInputs())
	if err := errors.Join(r.err, err); err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp("", "offramp-policy-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(home)
	variables := filepath.Join(home, "inputs.tfvars.json")
	if err := os.WriteFile(variables, inputs, 0o600); err != nil {
		return nil, err
	}

	var stderr strings.Builder
	cmd := exec.Command(m.tofu, "console", "-no-color", "-var-file="+variables, "-state="+filepath.Join(home, "state"))
	cmd.Dir = m.dir
	cmd.Env = []string{"HOME=" + home, "CHECKPOINT_DISABLE=1"}
	cmd.Stdin = strings.NewReader("local.json")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("tofu console: %w\n%s", err, &stderr)
	}
	text, err := strconv.Unquote(strings.TrimSpace(string(out)))
	if err != nil {
		return nil, fmt.Errorf("tofu console printed no policy: %s%s", out, &stderr)
	}
	policy := &Policy{}
	return policy, policy.add([]byte(text))
}
