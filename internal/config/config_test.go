package config_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/config"
)

func TestUnsetAndEmptySettingsTakeTheirDefaults(t *testing.T) {
	for _, environ := range [][]string{
		{"CLUSTER_NAME=demo"},
		{"CLUSTER_NAME=demo", "HOOK_NAME=", "MODE=", "ORDER= ", "DRAIN_TIMEOUT=", "DELETE_NODE=", "ELB_RATE=", "STATE_BUCKET="},
	} {
		s, err := config.Load(environ)
		require.NoError(t, err)
		assert.Equal(t, config.Settings{
			ClusterName: "demo", HookName: "offramp", Mode: "act", Order: "auto", OnFailure: "continue",
			Surge: true, VolumeTimeout: 2 * time.Minute, PurgeTimeout: time.Minute, ELBRate: 5, Balancers: "all",
			GateTimeout: 15 * time.Minute, LaunchTimeout: 10 * time.Minute, OnLaunchTimeout: "abandon", WebhookFormat: "slack", WebhookEvents: "trouble",
			Rebalance: "ignore", Maintenance: "ignore", MaxReplacements: 2, Karpenter: "drain",
		}, s)
	}
}

func TestEverySettingIsReadWhateverItsCaseAndSpaces(t *testing.T) {
	s, err := config.Load([]string{
		"CLUSTER_NAME= prod.example.com\r", "HOOK_NAME=team/drain", "KUBECONFIG_SECRET=workload", "MANAGEMENT_KUBECONFIG_SECRET=management",
		"STATE_BUCKET=state", "ROUTE_PURGE_DOCUMENT=purge", "ROUTE_PURGE_PATH=/opt/bin/route-purge", "MODE= Observe", "ORDER=Sequential", "ON_FAILURE=ABANDON",
		"DRAIN_TIMEOUT=1H 30M", "VOLUME_TIMEOUT=1s", "PURGE_TIMEOUT=48h", "DELETE_NODE=True", "SURGE=False", "ELB_RATE=0.5", "BALANCERS=Cluster ",
		"AWS_LAMBDA_FUNCTION_MEMORY_SIZE=512", "MAX_DRAINS= 3", "PRE_DRAIN_DOCUMENT=before", "PRE_TERMINATE_DOCUMENT=after", "GATE_TIMEOUT=2 Hours",
		"LAUNCH_HOOK_NAME=launch", "LAUNCH_TIMEOUT=5 min", "ON_LAUNCH_TIMEOUT=Continue", "WEBHOOK_SECRET=slack", "WEBHOOK_FORMAT=JSON", "WEBHOOK_EVENTS=All", "EVENT_BUS=default",
		"REBALANCE=Cordon", "MAINTENANCE=REPLACE ", "MAX_REPLACEMENTS=5", "KARPENTER=Ignore",
	})
	require.NoError(t, err)
	assert.Equal(t, config.Settings{
		ClusterName: "prod.example.com", HookName: "team/drain", KubeconfigSecret: "workload", ManagementKubeconfigSecret: "management",
		StateBucket: "state", RoutePurgeDocument: "purge", RoutePurgePath: "/opt/bin/route-purge", Mode: "observe", Order: "sequential", OnFailure: "abandon",
		DrainTimeout: 90 * time.Minute, VolumeTimeout: time.Second, PurgeTimeout: 48 * time.Hour, DeleteNode: true, ELBRate: 0.5,
		Balancers: "cluster", MaxDrains: 3, PreDrainDocument: "before", PreTerminateDocument: "after", GateTimeout: 2 * time.Hour,
		LaunchHookName: "launch", LaunchTimeout: 5 * time.Minute, OnLaunchTimeout: "continue", WebhookSecret: "slack", WebhookFormat: "json", WebhookEvents: "all", EventBus: "default",
		Rebalance: "cordon", Maintenance: "replace", MaxReplacements: 5, Karpenter: "ignore",
	}, s)
}

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2 hours": 2 * time.Hour, "1 Hour and 30 minutes": 90 * time.Minute, "1.5 hrs": 90 * time.Minute, "1 day, 6h": 30 * time.Hour, "2d": 48 * time.Hour, "45 secs\r\n": 45 * time.Second,
		"": 0, "2": 0, "hours": 0, "2 weeks": 0, "2 months": 0, "-2 hours": 0, "1,5 hours": 0, "2 hours or so": 0, "3 days": 0, "99999999999999 days": 0,
		"1H 30M": 90 * time.Minute, "1 30m": 0, "1 30 minutes": 0, "1h 30": 0, "1h 3 0m": 0,
	} {
		got, err := config.ParseTimeout(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == 0, err != nil, text)
	}
}

func TestAWebhooksURLInPlaceOfItsSecretIsNotRepeated(t *testing.T) {
	_, err := config.Load([]string{"CLUSTER_NAME=demo", "WEBHOOK_SECRET=https://hooks.example.com/T0/hunter2"})
	require.ErrorContains(t, err, "WEBHOOK_SECRET")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestAWrongValueIsRefusedByName(t *testing.T) {
	for _, setting := range []string{
		"CLUSTER_NAME=", "CLUSTER_NAME=my cluster", "HOOK_NAME=a:b", "STATE_BUCKET=s3://state", "ROUTE_PURGE_DOCUMENT=a b",
		"ROUTE_PURGE_PATH=route-purge", "ROUTE_PURGE_PATH=/bin/sh", "ROUTE_PURGE_PATH=/opt/../route-purge",
		"MODE=pretend", "ORDER=parallel", "ON_FAILURE=retry", "DELETE_NODE=maybe",
		"DRAIN_TIMEOUT=900", "DRAIN_TIMEOUT=49h", "VOLUME_TIMEOUT=-1m", "PURGE_TIMEOUT=0s",
		"BALANCERS=some", "ELB_RATE=fast", "ELB_RATE=0", "ELB_RATE=NaN", "ELB_RATE=1001",
		"MAX_DRAINS=-1", "MAX_DRAINS=10%", "PRE_DRAIN_DOCUMENT=a b", "LAUNCH_HOOK_NAME=a:b", "WEBHOOK_FORMAT=teams", "EVENT_BUS=a b",
		"REBALANCE=drain", "MAINTENANCE=true", "MAX_REPLACEMENTS=few", "KARPENTER=maybe",
	} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			_, err := config.Load([]string{"CLUSTER_NAME=demo", setting})
			require.ErrorContains(t, err, value)
			assert.Regexp(t, "^"+name+"[: ][^\n]+$", err.Error())
		})
	}
}

func TestAllWrongSettingsAreNamedAtOnce(t *testing.T) {
	_, err := config.Load([]string{"ORDER=parallel", "ELB_RATE=fast", "KUBECONFIG=file", "KUBECONFIG_SECRET=secret"})
	assert.EqualError(t, err, `ORDER: "parallel" is not one of [auto sequential]
ELB_RATE: "fast" is not from 0.1 to 1000 calls a second
CLUSTER_NAME is required
KUBECONFIG and KUBECONFIG_SECRET are both set: choose one`)
}

func TestTheSampleEnvFileKeepsAnInvocationOffAWS(t *testing.T) {
	data, err := os.ReadFile("../../events/env.json")
	require.NoError(t, err)
	environ, err := config.ParseEnvFile(data)
	require.NoError(t, err)
	assert.Contains(t, environ, "AWS_ENDPOINT_URL=http://127.0.0.1:4566")

	s, err := config.Load(append([]string{"STATE_BUCKET=Bucket", "ROUTE_PURGE_DOCUMENT=Document"}, environ...))
	require.NoError(t, err)
	assert.Equal(t, "demo", s.ClusterName)
	assert.Empty(t, s.StateBucket)
	assert.Empty(t, s.RoutePurgeDocument)
}

func TestEnvFiles(t *testing.T) {
	for name, c := range map[string]struct {
		file, err string
		want      []string
	}{
		"scalars":           {file: `{"Function": {"A": 0.5, "B": true, "C": null, "D": "x=y"}}`, want: []string{"A=0.5", "B=true", "C=", "D=x=y"}},
		"BOM and CRLF":      {file: "\ufeff{\r\n\"Function\": {\"A\": \"1\"}}\r\n", want: []string{"A=1"}},
		"the function wins": {file: `{"Function": {"A": "2"}, "Parameters": {"A": "1"}}`, want: []string{"A=1", "A=2"}},
		"no section":        {file: `{"CLUSTER_NAME": "demo"}`, err: `no "Function" or "Parameters" object`},
		"a list as a value": {file: `{"Function": {"A": [1]}}`, err: "A: [1] is not a string, number or boolean"},
		"a list as a file":  {file: `[]`, err: `not of the form {"Function": {"NAME": "value"}}`},
		"a trailing comma":  {file: "{\"Function\": {\n\"A\": 1,\n}}", err: "line 3: invalid character '}' looking for beginning of object key string"},
	} {
		t.Run(name, func(t *testing.T) {
			environ, err := config.ParseEnvFile([]byte(c.file))
			assert.Equal(t, c.want, environ)
			if c.err == "" {
				assert.NoError(t, err)
			} else {
				assert.EqualError(t, err, c.err)
			}
		})
	}
}
