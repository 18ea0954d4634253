package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/spf13/cobra"
)

var errNoRegion = errors.New("no region is set: give --region, or set AWS_REGION")

// globals are the flags that every command takes.
type globals struct {
	profile, region, function, envFile string
	stacks                             []string
	output                             format
}

func (g *globals) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&g.profile, "profile", "", "the AWS profile to use")
	flags.StringVar(&g.region, "region", "", "the AWS region to use")
	flags.StringSliceVar(&g.stacks, "stack", nil,
		"the `[REGION/]NAME` of the function's stack, or of the function if it has none (default $OFFRAMP_STACK, or "+defaultStack+")")
	flags.StringVar(&g.function, "function", "", "the function's name, so that no stack is looked for")
	flags.StringVar(&g.envFile, "env-vars", "", "a JSON `file` of settings, as sam local invoke takes (default $OFFRAMP_ENV_VARS)")
	flags.VarP(&g.output, "output", "o", "the format of the output (default text)")
	root.MarkFlagsMutuallyExclusive("stack", "function")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

// loadAWS loads the operator's own configuration, after the env file. It may have no region.
func (g *globals) loadAWS(ctx context.Context) (aws.Config, error) {
	if err := loadEnvFile(cmp.Or(g.envFile, os.Getenv("OFFRAMP_ENV_VARS"))); err != nil {
		return aws.Config{}, err
	}
	return awsconfig.LoadDefaultConfig(ctx, awsconfig.WithSharedConfigProfile(g.profile), awsconfig.WithRegion(g.region))
}

// aws is loadAWS for a command that has no other source of a region.
func (g *globals) aws(ctx context.Context) (aws.Config, error) {
	cfg, err := g.loadAWS(ctx)
	if err == nil && cfg.Region == "" {
		err = errNoRegion
	}
	return cfg, err
}

// stackNames returns the stacks that were asked for, or one empty name. The env file must have been loaded.
func (g *globals) stackNames() (names []string) {
	given := g.stacks
	if strings.Join(given, "") == "" && g.function == "" {
		given = strings.Split(os.Getenv("OFFRAMP_STACK"), ",")
	}
	for _, name := range given {
		if name = strings.TrimSpace(name); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return []string{""}
	}
	return names
}

// flagsFor returns the flags that a suggested command needs, to reach the same stack from the same shell.
func (g *globals) flagsFor(stack string) (flags string) {
	if len(g.stacks) == 0 && len(g.stackNames()) == 1 {
		stack = ""
	}
	add := func(name, value string) {
		if value != "" {
			flags += " --" + name + " " + shellWord(value)
		}
	}
	add("env-vars", g.envFile)
	add("profile", g.profile)
	add("region", g.region)
	add("function", g.function)
	add("stack", stack)
	return flags
}
