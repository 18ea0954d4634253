package ssmdoc_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/purge"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/iam"
	"github.com/offramp/offramp/internal/sandbox/netns/netnstest"
)

func TestTheFunctionsRoleCanHaveANodeRunNothingButRoutePurge(t *testing.T) {
	ctx, ns := t.Context(), netnstest.New(t)
	w := sandbox.New(ctx, sandbox.Options{
		Live: true, Fail: func(err error) { t.Error(err) },
		Binaries: fstest.MapFS{purge.BinaryName("amd64"): {Data: []byte(binary)}},
	})
	defer w.Close()
	template, err := iam.Load(templatePath)
	require.NoError(t, err)
	w.Cloud.Enforce(template, nil)
	node := w.AddNode(sandbox.NodeSpec{Agent: w.RealAgent(ns)})
	role := *w.HandlerOptions(sandbox.Process{}).AWS
	commands, objects := ssm.NewFromConfig(role), s3.NewFromConfig(role)

	// The other program is on the node too, under a name that begins with route-purge.
	marker, onTheNode := filepath.Join(t.TempDir(), "ran"), filepath.Join(t.TempDir(), "route-purge-other")
	other := "#!/bin/sh\n: >" + marker + "\n"
	require.NoError(t, os.WriteFile(onTheNode, []byte(other), 0o700))

	upload := func(key, content string) (string, error) {
		_, err := objects.PutObject(ctx, &s3.PutObjectInput{Bucket: new(cloud.Bucket), Key: &key, Body: strings.NewReader(content)})
		signed, signErr := s3.NewPresignClient(objects).PresignGetObject(ctx, &s3.GetObjectInput{Bucket: new(cloud.Bucket), Key: &key})
		require.NoError(t, signErr)
		return signed.URL, err
	}
	send := func(values map[string][]string) (result *ssm.GetCommandInvocationOutput, err error) {
		sent, err := commands.SendCommand(ctx, &ssm.SendCommandInput{
			DocumentName: new(cloud.Document), InstanceIds: []string{node.Instance}, Parameters: values,
		})
		if err != nil {
			return nil, err
		}
		w.Until("the command's end", func() bool {
			result, err = commands.GetCommandInvocation(ctx, &ssm.GetCommandInvocationInput{CommandId: sent.Command.CommandId, InstanceId: &node.Instance})
			return err != nil || result.Status != types.CommandInvocationStatusInProgress
		})
		return result, err
	}

	url, err := upload("route-purge/"+digest(binary), binary)
	require.NoError(t, err)
	result, err := send(map[string][]string{"Url": {url}})
	require.NoError(t, err)
	require.Equal(t, "ran --timeout 60s --pause-bird=false\n", *result.StandardOutputContent, "the release's own program runs")

	// The role may write each of these. It may not read the last, so the download fails.
	for key, code := range map[string]int32{
		"route-purge/" + digest(binary): 65, "route-purge/" + digest(other): 65,
		"active/other": 65, "cache/other": 65, "lease.json": 65, "state.json": 65, "cluster.json": 65, "history/other": 69,
	} {
		url, err := upload(key, other)
		require.NoError(t, err, key)
		result, err := send(map[string][]string{"Url": {url}})
		require.NoError(t, err, key)
		assert.Equal(t, code, result.ResponseCode, key)
	}
	for _, key := range []string{"holds/other", "notices/other", "plans/other", "other"} {
		_, err := upload(key, other)
		assert.ErrorContains(t, err, "AccessDenied", key)
	}

	names := []string{"Sha256", "Path", "binary", "digests"}
	for name := range parameters(t) {
		names = append(names, name)
	}
	for _, name := range names {
		for _, value := range []string{digest(other), onTheNode, "file://" + onTheNode, "';" + onTheNode + ";'", "$(" + onTheNode + ")", "60\n" + onTheNode} {
			values := map[string][]string{"Url": {url}}
			values[name] = []string{value}
			_, err := send(values)
			assert.ErrorContains(t, err, "InvalidParameters", "%s=%s", name, value)
		}
	}
	result, err = send(nil)
	require.NoError(t, err)
	assert.EqualValues(t, 69, result.ResponseCode)
	assert.NoFileExists(t, marker)
}
