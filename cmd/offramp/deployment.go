package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/offramp/offramp/handler"
	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/event"
)

const defaultStack = "offramp"

// deployment is an installation of offramp, as the operator reaches it.
type deployment struct {
	aws aws.Config
	// function is empty if the settings come from this process's environment.
	function string
	environ  []string
	settings config.Settings
	// flags are those that a suggested command needs in order to reach the same deployment.
	flags string
}

// deployment finds the function and reads its settings.
func (g *globals) deployment(ctx context.Context) (deployment, error) {
	cfg, err := g.loadAWS(ctx)
	if err != nil {
		return deployment{}, err
	}
	stacks := g.stackNames()
	if len(stacks) > 1 {
		return deployment{}, exitError{errors.New("only status takes several stacks: give one --stack"), exitUsage}
	}
	return g.deploymentOf(ctx, cfg, stacks[0])
}

// deploymentOf reads a stack, NAME or REGION/NAME. With no stack, no --function and
// CLUSTER_NAME in the environment, the environment stands in for the function.
func (g *globals) deploymentOf(ctx context.Context, cfg aws.Config, stack string) (d deployment, err error) {
	d = deployment{aws: cfg.Copy(), function: g.function, environ: os.Environ(), flags: g.flagsFor(stack)}
	if region, name, ok := strings.Cut(stack, "/"); ok && !arn.IsARN(stack) {
		d.aws.Region = region
		stack = name
	}
	switch {
	case d.aws.Region == "":
		err = errNoRegion
	case d.function != "":
		err = d.readFunction(ctx)
	case stack != "" || os.Getenv("CLUSTER_NAME") == "":
		err = d.readStack(ctx, cmp.Or(stack, defaultStack))
	}
	if err == nil {
		d.settings, err = config.Load(d.environ)
	}
	return d, err
}

// readStack reads the stack's function. If there is no such stack, as with Terraform, it reads the function of that name.
func (d *deployment) readStack(ctx context.Context, stack string) (err error) {
	if d.function, err = functionOf(ctx, d.aws, stack); err == nil {
		return d.readFunction(ctx)
	}
	if !awserr.Is(err, "ValidationError") && !awserr.Denied(err) {
		return err
	}
	d.function = stack
	switch functionErr := d.readFunction(ctx); {
	case functionErr == nil:
		return nil
	case awserr.Is(functionErr, "ResourceNotFoundException") && !awserr.Denied(err):
		return fmt.Errorf("reading the stack %s: %s has neither a stack nor a function of that name (see --stack and --region)",
			stack, d.aws.Region)
	default:
		return errors.Join(err, functionErr)
	}
}

func (d *deployment) readFunction(ctx context.Context) error {
	out, err := lambda.NewFromConfig(d.aws).GetFunctionConfiguration(ctx, &lambda.GetFunctionConfigurationInput{FunctionName: &d.function})
	if err != nil {
		return fmt.Errorf("reading the settings of the function %s: %w", d.function, err)
	}
	d.environ = nil
	if out.Environment != nil {
		for name, value := range out.Environment.Variables {
			d.environ = append(d.environ, name+"="+value)
		}
	}
	return nil
}

// heading says which cluster some output is about.
func (d deployment) heading() string { return heading(d.settings.ClusterName, d.aws.Region) }

func heading(cluster, region string) string { return fmt.Sprintf("Cluster %s (%s)", cluster, region) }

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
func (d deployment) ask(ctx context.Context, request event.Request) (handler.Response, error) {
	payload := request.Payload()
	if d.function == "" {
		h, err := handler.New(ctx, handler.Options{Environ: d.environ, AWS: &d.aws, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			return handler.Response{}, err
		}
		return h.Handle(ctx, payload)
	}
	return d.invoke(ctx, payload)
}

// invoke sends the function an event, and waits for its response.
func (d deployment) invoke(ctx context.Context, payload []byte) (response handler.Response, err error) {
	out, err := lambda.NewFromConfig(d.aws).Invoke(ctx, &lambda.InvokeInput{FunctionName: &d.function, Payload: payload})
	if err != nil {
		return response, fmt.Errorf("invoking the function %s: %w", d.function, err)
	}
	if out.FunctionError != nil {
		var failure struct{ ErrorMessage string }
		_ = json.Unmarshal(out.Payload, &failure) // if it is not JSON, the payload itself is the message
		return response, errors.New(cmp.Or(failure.ErrorMessage, string(out.Payload)))
	}
	return response, json.Unmarshal(out.Payload, &response)
}
