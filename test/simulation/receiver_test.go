package simulation

import (
	"net/http"
	"time"

	"github.com/offramp/offramp/internal/sandbox"
)

// receiverPlan is how the far end of the webhook behaves. With the zero value there is no webhook.
type receiverPlan string

const (
	working   receiverPlan = "works"
	slow      receiverPlan = "is slow"
	refusing  receiverPlan = "is down"
	overrated receiverPlan = "answers 429"
)

func (p *plan) drawReceiver(r *random) {
	p.Receiver = oneOf(r, "", working, working, working, oneOf(r, slow, refusing, overrated))
}

// stageReceiver needs no judge for a receiver that fails: promise 3 gives it no time.
func (s *simulation) stageReceiver() {
	if s.plan.Receiver == "" {
		return
	}
	s.receiver = s.AddReceiver()
	s.receiver.AnswerWith(func() sandbox.Answer {
		return map[receiverPlan]sandbox.Answer{
			slow: {Delay: time.Minute}, refusing: {Status: http.StatusBadGateway},
			overrated: {Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"120"}}},
		}[s.plan.Receiver]
	})
}

// judgeWarningDelivered is the second half of promise 5: no pod is forced before a working receiver has had its warning.
func (d *departure) judgeWarningDelivered() {
	for _, pod := range d.pods {
		if pod.forced == never || d.plan.Receiver != working {
			continue
		}
		if warned := d.receiver.Warned(d.Namespace + "/" + pod.Name); warned.IsZero() || warned.Sub(d.began) >= pod.forced {
			d.t.Errorf("promise 5: the pod %s was forced at %s, before its warning was delivered", pod.Name, pod.forced)
		}
	}
}
