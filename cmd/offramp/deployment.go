package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/spf13/cobra"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/event"
)

const defaultStack = "offramp"

// globals are the flags that every command takes.
type globals struct {
	profile, region, stack, function, envFile string
	output                                    format
}

func (g *globals) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&g.profile, "profile", "", "the AWS profile to use")
	flags.StringVar(&g.region, "region", "", "the AWS region to use")
	flags.StringVar(&g.stack, "stack", "", "the CloudFormation stack of the function (default $OFFRAMP_STACK, or "+defaultStack+")")
	flags.StringVar(&g.function, "function", "", "the function's name, where no stack holds it")
	flags.StringVar(&g.envFile, "env-vars", "", "a JSON `file` of settings, as sam local invoke takes")
	flags.VarP(&g.output, "output", "o", "the format of the output (default text)")
	root.MarkFlagsMutuallyExclusive("stack", "function")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

// aws loads the operator's own configuration, after the env file.
func (g *globals) aws(ctx context.Context) (aws.Config, error) {
	if err := loadEnvFile(g.envFile); err != nil {
		return aws.Config{}, err
	}
	cfg, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithSharedConfigProfile(g.profile), awsconfig.WithRegion(g.region))
	if err == nil && cfg.Region == "" {
		err = errors.New("no region is set: give --region, or set AWS_REGION")
	}
	return cfg, err
}

// deployment is an installation of offramp, as the operator reaches it.
type deployment struct {
	aws aws.Config
	// function is empty if the settings come from this process's environment.
	function string
	environ  []string
	settings config.Settings
}

// deployment finds the function and reads its settings. With CLUSTER_NAME in the
// environment, and no flag that names a function, the environment stands in for it.
func (g *globals) deployment(ctx context.Context) (d deployment, err error) {
	if d.aws, err = g.aws(ctx); err != nil {
		return d, err
	}
	d.function, d.environ = g.function, os.Environ()
	if stack := cmp.Or(g.stack, os.Getenv("OFFRAMP_STACK")); d.function == "" && (stack != "" || os.Getenv("CLUSTER_NAME") == "") {
		if d.function, err = functionOf(ctx, d.aws, cmp.Or(stack, defaultStack)); err != nil {
			return d, err
		}
	}
	if d.function != "" {
		out, err := lambda.NewFromConfig(d.aws).GetFunctionConfiguration(ctx, &lambda.GetFunctionConfigurationInput{FunctionName: &d.function})
		if err != nil {
			return d, fmt.Errorf("reading the settings of the function %s: %w", d.function, err)
		}
		if d.environ = nil; out.Environment != nil {
			for name, value := range out.Environment.Variables {
				d.environ = append(d.environ, name+"="+value)
			}
		}
	}
	d.settings, err = config.Load(d.environ)
	return d, err
}

func functionOf(ctx context.Context, cfg aws.Config, stack string) (string, error) {
	out, err := cloudformation.NewFromConfig(cfg).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &stack})
	if err != nil {
		return "", fmt.Errorf("reading the stack %s in %s (see --stack and --region): %w", stack, cfg.Region, err)
	}
	for _, s := range out.Stacks {
		for _, output := range s.Outputs {
			if aws.ToString(output.OutputKey) == "FunctionName" {
				return aws.ToString(output.OutputValue), nil
			}
		}
	}
	return "", fmt.Errorf("the stack %s has no output FunctionName: is it offramp's?", stack)
}

// ask has the function answer a request with its own role and network. With no function, it is answered here.
func (d deployment) ask(ctx context.Context, request event.Request) (response handler.Response, err error) {
	payload := request.Payload()
	if d.function == "" {
		h, err := handler.New(ctx, handler.Options{Environ: d.environ, AWS: &d.aws, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			return response, err
		}
		return h.Handle(ctx, payload)
	}
	out, err := lambda.NewFromConfig(d.aws).Invoke(ctx, &lambda.InvokeInput{FunctionName: &d.function, Payload: payload})
	if err != nil {
		return response, fmt.Errorf("invoking the function %s: %w", d.function, err)
	}
	if out.FunctionError != nil {
		var failure struct{ ErrorMessage string }
		_ = json.Unmarshal(out.Payload, &failure) // the payload itself will do otherwise
		return response, errors.New(cmp.Or(failure.ErrorMessage, string(out.Payload)))
	}
	return response, json.Unmarshal(out.Payload, &response)
}
