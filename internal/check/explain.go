package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/offramp/offramp/internal/awserr"
)

// canary is the fix for a permission that no call can test without effect.
const canary = "Replace one instance to see it work: offramp roll NODE"

// failure turns the error of a call to AWS into a finding whose fix fits the cause.
func (c *checker) failure(err error) []Finding {
	op, ok := errors.AsType[*smithy.OperationError](err)
	if !ok {
		return one(Failed, err.Error(), "Run the check again.")
	}
	// This derives IAM's prefix for the service, which is also the name of its VPC endpoint.
	service := strings.ToLower(strings.ReplaceAll(strings.TrimSuffix(op.ServiceID, " v2"), " ", ""))
	service = strings.Replace(service, "eventbridge", "events", 1)
	action := service + ":" + strings.Replace(op.OperationName, "ListObjectsV2", "ListBucket", 1)
	switch {
	case deniedByKMS(err):
		parameter := "SecretKmsKeyArns"
		if service == "s3" {
			parameter = "BucketKmsKeyArn"
		}
		return one(Failed, err.Error(),
			"Give the ARN of the KMS key as the stack's parameter "+parameter+". If it is given, the key's policy must allow the function's role, or leave that to IAM.")
	case awserr.Denied(err):
		return one(Failed, err.Error(),
			"Allow "+action+" to the function's role, as template.yaml does. If it is allowed, look for a permissions boundary, an SCP or a resource's policy that denies it.")
	case unreachable(err):
		return one(Failed, fmt.Sprintf("%s is unreachable: %v", op.ServiceID, op.Err),
			fmt.Sprintf("Give the function's subnets a NAT gateway or the VPC endpoint com.amazonaws.%s.%s, and let its security groups out on port 443.", c.region, service))
	}
	return one(Failed, err.Error(), "Correct what the error names. If it is throttling or an outage, run the check again.")
}

// deniedByKMS recognizes the words of S3 and of Secrets Manager, whose codes are those of any other denial.
func deniedByKMS(err error) bool {
	return awserr.Denied(err) && (strings.Contains(err.Error(), "perform: kms:") || strings.Contains(err.Error(), "Access to KMS"))
}

func unreachable(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(*smithyhttp.RequestSendError)) || errors.As(err, new(*net.OpError))
}

// quoted makes a name one word of a shell command, since fixes get pasted.
func quoted(name string) string {
	if strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789-_./") == "" {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
