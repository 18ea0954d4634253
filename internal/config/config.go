// Package config reads the function's settings from its environment.
package config

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
)

// Order says whether load balancers drain connections while the pods move.
type Order string

// The values of ORDER.
const (
	Auto       Order = "auto"
	Sequential Order = "sequential"
)

// OnFailure says what becomes of a drain that is blocked.
type OnFailure string

// The values of ON_FAILURE.
const (
	Continue OnFailure = "continue"
	Abandon  OnFailure = "abandon"
)

// Mode says whether the function acts, or only reports what it would do.
type Mode string

// The values of MODE.
const (
	Act     Mode = "act"
	DryRun  Mode = "dry-run"
	Observe Mode = "observe"
)

// Balancers says which load balancers are searched for a departing instance.
type Balancers string

// The values of BALANCERS.
const (
	AllBalancers     Balancers = "all"
	ClusterBalancers Balancers = "cluster"
)

// WebhookFormat is the form of a webhook's messages.
type WebhookFormat string

// The values of WEBHOOK_FORMAT.
const (
	Slack WebhookFormat = "slack"
	JSON  WebhookFormat = "json"
)

// WebhookEvents says which events the webhook gets.
type WebhookEvents string

// The values of WEBHOOK_EVENTS.
const (
	TroubleEvents WebhookEvents = "trouble"
	AllEvents     WebhookEvents = "all"
)

// OnNotice says what a rebalance recommendation or a scheduled change leads to.
type OnNotice string

// The values of REBALANCE and MAINTENANCE.
const (
	IgnoreNotice OnNotice = "ignore"
	CordonNode   OnNotice = "cordon"
	ReplaceNode  OnNotice = "replace"
)

// Karpenter says who drains a node that Karpenter manages.
type Karpenter string

// The values of KARPENTER.
const (
	DrainKarpenters  Karpenter = "drain"
	IgnoreKarpenters Karpenter = "ignore"
)

// Limit is a count that is not to be exceeded. Zero is no limit.
type Limit int

// Settings is everything that an operator can set. docs/settings.md explains each.
type Settings struct {
	ClusterName                string        `env:"CLUSTER_NAME"`
	HookName                   string        `env:"HOOK_NAME" envDefault:"offramp"`
	Kubeconfig                 string        `env:"KUBECONFIG"`
	KubeconfigSecret           string        `env:"KUBECONFIG_SECRET"`
	ManagementKubeconfigSecret string        `env:"MANAGEMENT_KUBECONFIG_SECRET"`
	StateBucket                string        `env:"STATE_BUCKET"`
	RoutePurgeDocument         string        `env:"ROUTE_PURGE_DOCUMENT"`
	RoutePurgePath             string        `env:"ROUTE_PURGE_PATH"`
	Mode                       Mode          `env:"MODE" envDefault:"act"`
	Order                      Order         `env:"ORDER" envDefault:"auto"`
	OnFailure                  OnFailure     `env:"ON_FAILURE" envDefault:"continue"`
	DrainTimeout               time.Duration `env:"DRAIN_TIMEOUT"`
	VolumeTimeout              time.Duration `env:"VOLUME_TIMEOUT" envDefault:"2m"`
	PurgeTimeout               time.Duration `env:"PURGE_TIMEOUT" envDefault:"60s"`
	DeleteNode                 bool          `env:"DELETE_NODE" envDefault:"false"`
	Surge                      bool          `env:"SURGE" envDefault:"true"`
	ELBRate                    float64       `env:"ELB_RATE" envDefault:"5"`
	Balancers                  Balancers     `env:"BALANCERS" envDefault:"all"`

	MaxDrains            Limit         `env:"MAX_DRAINS"`
	PreDrainDocument     string        `env:"PRE_DRAIN_DOCUMENT"`
	PreTerminateDocument string        `env:"PRE_TERMINATE_DOCUMENT"`
	GateTimeout          time.Duration `env:"GATE_TIMEOUT" envDefault:"15m"`

	LaunchHookName  string        `env:"LAUNCH_HOOK_NAME"`
	LaunchTimeout   time.Duration `env:"LAUNCH_TIMEOUT" envDefault:"10m"`
	OnLaunchTimeout OnFailure     `env:"ON_LAUNCH_TIMEOUT" envDefault:"abandon"`

	WebhookSecret string        `env:"WEBHOOK_SECRET"`
	WebhookFormat WebhookFormat `env:"WEBHOOK_FORMAT" envDefault:"slack"`
	WebhookEvents WebhookEvents `env:"WEBHOOK_EVENTS" envDefault:"trouble"`
	EventBus      string        `env:"EVENT_BUS"`
	// AlarmTopic is the SNS topic that the deployment's alarms notify. Only `offramp check` reads it.
	AlarmTopic string `env:"ALARM_TOPIC_ARN"`

	Rebalance       OnNotice  `env:"REBALANCE" envDefault:"ignore"`
	Maintenance     OnNotice  `env:"MAINTENANCE" envDefault:"ignore"`
	MaxReplacements Limit     `env:"MAX_REPLACEMENTS" envDefault:"2"`
	Karpenter       Karpenter `env:"KARPENTER" envDefault:"drain"`
}

// Load reads settings from environ, which has the form of os.Environ. An empty
// value counts as unset. The error names every setting that is wrong.
func Load(environ []string) (Settings, error) {
	values := env.ToMap(environ)
	for name, value := range values {
		values[name] = strings.TrimSpace(value)
	}
	var s Settings
	err := env.ParseWithOptions(&s, env.Options{Environment: values, FuncMap: parsers()})
	return s, errors.Join(byVariable(err), s.validate())
}

func parsers() map[reflect.Type]env.ParserFunc {
	return map[reflect.Type]env.ParserFunc{
		reflect.TypeFor[Mode]():          func(v string) (any, error) { return oneOf(v, Act, DryRun, Observe) },
		reflect.TypeFor[Balancers]():     func(v string) (any, error) { return oneOf(v, AllBalancers, ClusterBalancers) },
		reflect.TypeFor[WebhookFormat](): func(v string) (any, error) { return oneOf(v, Slack, JSON) },
		reflect.TypeFor[WebhookEvents](): func(v string) (any, error) { return oneOf(v, TroubleEvents, AllEvents) },
		reflect.TypeFor[OnNotice]():      func(v string) (any, error) { return oneOf(v, IgnoreNotice, CordonNode, ReplaceNode) },
		reflect.TypeFor[Karpenter]():     func(v string) (any, error) { return oneOf(v, DrainKarpenters, IgnoreKarpenters) },
		reflect.TypeFor[Limit]():         func(v string) (any, error) { return parseLimit(v) },
		reflect.TypeFor[Order]():         func(v string) (any, error) { return oneOf(v, Auto, Sequential) },
		reflect.TypeFor[OnFailure]():     func(v string) (any, error) { return ParseOnFailure(v) },
		reflect.TypeFor[time.Duration](): func(v string) (any, error) { return ParseTimeout(v) },
		reflect.TypeFor[float64]():       func(v string) (any, error) { return parseRate(v) },
		reflect.TypeFor[bool](): func(v string) (any, error) {
			word, err := oneOf(v, "true", "false")
			return word == "true", err
		},
	}
}

// byVariable rewords the library's errors, which name Go fields.
func byVariable(err error) error {
	all, ok := errors.AsType[env.AggregateError](err)
	if !ok {
		return err
	}
	errs := slices.Clone(all.Errors)
	for i, err := range errs {
		if parse, ok := errors.AsType[env.ParseError](err); ok {
			field, _ := reflect.TypeFor[Settings]().FieldByName(parse.Name)
			errs[i] = fmt.Errorf("%s: %w", field.Tag.Get("env"), parse.Err)
		}
	}
	return errors.Join(errs...)
}

func oneOf[T ~string](value string, choices ...T) (T, error) {
	for _, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(value), string(choice)) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %v", value, choices)
}

// ParseOnFailure reads a value of ON_FAILURE.
func ParseOnFailure(value string) (OnFailure, error) { return oneOf(value, Continue, Abandon) }

// PathPattern is what a deploy accepts as the path of a preinstalled binary, which it writes into the SSM document's script.
const PathPattern = `^((/[A-Za-z0-9_][A-Za-z0-9_.-]*)*/route-purge[A-Za-z0-9_.-]*)?$`

func (s Settings) validate() error {
	var errs []error
	check := func(name, value, pattern, want string) {
		if !regexp.MustCompile(pattern).MatchString(value) {
			errs = append(errs, fmt.Errorf("%s: %q is not %s", name, value, want))
		}
	}
	if s.ClusterName == "" {
		errs = append(errs, errors.New("CLUSTER_NAME is required"))
	}
	check("CLUSTER_NAME", s.ClusterName, `^[\w.-]{0,253}$`, "a cluster's name: letters, digits and _.-")
	check("HOOK_NAME", s.HookName, `^[\w/-]{1,255}$`, "a hook's name: letters, digits and _/-")
	check("STATE_BUCKET", s.StateBucket, `^([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?$`, "a bucket's name")
	check("ROUTE_PURGE_DOCUMENT", s.RoutePurgeDocument, `^([\w.:/-]{3,128})?$`, "an SSM document's name")
	check("ROUTE_PURGE_PATH", s.RoutePurgePath, PathPattern, "an absolute path to a file whose name starts with route-purge")
	check("PRE_DRAIN_DOCUMENT", s.PreDrainDocument, `^([\w.:/-]{3,128})?$`, "an SSM document's name")
	check("PRE_TERMINATE_DOCUMENT", s.PreTerminateDocument, `^([\w.:/-]{3,128})?$`, "an SSM document's name")
	check("LAUNCH_HOOK_NAME", s.LaunchHookName, `^[\w/-]{0,255}$`, "a hook's name: letters, digits and _/-")
	check("EVENT_BUS", s.EventBus, `^[\w.:/-]{0,512}$`, "an event bus's name or ARN")
	// The error leaves the value out, since it may be the webhook's URL, which is a secret.
	if !regexp.MustCompile(`^(arn:[\w:/+=.@-]+|[\w/+=.@-]*)$`).MatchString(s.WebhookSecret) {
		errs = append(errs, errors.New("WEBHOOK_SECRET is not a secret's name or ARN: put the URL in Secrets Manager, and name that secret"))
	}
	if s.LaunchHookName == s.HookName {
		errs = append(errs, errors.New("LAUNCH_HOOK_NAME is the same as HOOK_NAME, and a group's hooks need different names"))
	}
	if s.MaxReplacements < 1 && (s.Rebalance == ReplaceNode || s.Maintenance == ReplaceNode) {
		errs = append(errs, errors.New("MAX_REPLACEMENTS must be at least 1"))
	}
	if s.Kubeconfig != "" && s.KubeconfigSecret != "" {
		errs = append(errs, errors.New("KUBECONFIG and KUBECONFIG_SECRET are both set: choose one"))
	}
	return errors.Join(errs...)
}
