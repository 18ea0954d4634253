package simulation

import (
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// callFailed is a call to the API server that has failed by chance. It has the resource as its subject, and the verb as its detail.
const callFailed journal.Kind = "call failed"

// replyLost is a deregistration that has taken effect, and has failed all the same. The SDK then sends it again.
// It has the target as its subject.
const replyLost journal.Kind = "reply lost"

// injectFaults makes the APIs fail as the plan says.
func (s *simulation) injectFaults() {
	for _, o := range s.plan.Outages {
		if o.How == hangs {
			s.Hang(o.Service, o.During.From, o.During.To)
		}
		if o.Service == kubeService {
			s.at(o.During.From, s.BreakWatches)
		}
	}
	if s.plan.Faults.EventsHang {
		s.HangWhen(func(req *http.Request) bool {
			return req.Method == http.MethodPost && strings.HasSuffix(req.URL.Path, "/events")
		})
	}
	if rate := s.plan.Faults.AutoScalingRate; rate > 0 {
		s.Cloud.LimitAutoScaling(rate, 5)
	}
	s.Cloud.Intercept(s.awsFault)
	s.InterceptKube(s.kubeFault)
	s.injectAdmission()
}

// failing returns how an action or a resource of a service fails now, or nothing if it works.
func (s *simulation) failing(service, part string) failure {
	for _, o := range s.plan.Outages {
		if o.Service == service && o.During.has(s.now()) && (o.Only == "" || o.Only == part) {
			return o.How
		}
	}
	return ""
}

func (s *simulation) awsFault(c cloud.Call) *cloud.Fault {
	service := c.Service
	if service == "elb" || service == "elbv2" {
		service = elbService
	}
	broken := &cloud.Fault{Status: http.StatusInternalServerError, Code: "InternalFailure", Message: "simulated"}
	switch how := s.failing(service, c.Action); {
	case how == fails:
		return broken
	case how == throttles:
		return cloud.Throttle(c)
	case !s.chance.percent(s.plan.Faults.ErrorRate):
		return nil
	case s.chance.percent(40):
		return cloud.Throttle(c)
	}
	broken.AfterEffect = s.chance.percent(50)
	if broken.AfterEffect && strings.HasPrefix(c.Action, "Deregister") {
		for _, target := range c.Targets {
			s.Journal.Add(replyLost, target, "")
		}
	}
	return broken
}

func (s *simulation) kubeFault(c apiserver.Call) error {
	switch how := s.failing(kubeService, c.Resource); {
	case how == fails:
		return errors.New("connection refused")
	case how != throttles && !s.chance.percent(s.plan.Faults.ErrorRate):
		return nil
	case how != throttles:
		s.Journal.Add(callFailed, c.Resource, c.Verb)
	}
	if s.chance.percent(50) {
		return apierrors.NewTooManyRequests("simulated", 1)
	}
	return apierrors.NewServiceUnavailable("simulated")
}
