package kube

import (
	"errors"
	"net"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/smithy-go"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/awserr"
)

// Denied reports whether err is a refusal of our credentials, or for lack of a permission.
func Denied(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

// Refused reports whether the API server has said no to this very request: through RBAC, validation,
// an admission policy or an admission webhook. The last two choose their own status codes.
func Refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) ||
		err != nil && (strings.Contains(err.Error(), "admission webhook") || strings.Contains(err.Error(), "ValidatingAdmissionPolicy"))
}

// WebhookDown reports whether the request failed because an admission webhook did not answer.
func WebhookDown(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed calling webhook")
}

// Gone reports whether err says that the cluster has been deleted: EKS doesn't know it, or its endpoint's name has no address.
func Gone(err error) bool {
	dns, isDNS := errors.AsType[*net.DNSError](err)
	call, isAWS := errors.AsType[*smithy.OperationError](err)
	return isDNS && dns.IsNotFound || isAWS && call.ServiceID == eks.ServiceID && awserr.Is(err, "ResourceNotFoundException")
}
