package check

import (
	"context"
	"errors"

	"github.com/aws/smithy-go"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/notify"
)

func (c *checker) notifications(context.Context) []Finding {
	if c.Webhook != nil || c.Bus != nil || c.settings.AlarmTopic != "" {
		return nil
	}
	return one(Warning, "no webhook, event bus or alarm topic is set, so nobody is notified when a drain is blocked",
		"Deploy with WebhookSecret, EventBus or AlarmTopicArn, unless you alert on the Nodes' conditions.")
}

func (c *checker) webhook(ctx context.Context) []Finding {
	if c.Webhook == nil {
		return nil
	}
	secret := c.settings.WebhookSecret
	connected, err := briefly(ctx, c.Webhook.Probe)
	switch {
	case awserr.Is(err, "ResourceNotFoundException"):
		return one(Failed, "there is no secret "+secret+" in "+c.region, "Create it with the webhook's URL, or correct WEBHOOK_SECRET.")
	case errors.As(err, new(*smithy.OperationError)):
		return c.failure(err)
	case errors.Is(err, notify.ErrUnreachable):
		return one(Failed, err.Error(),
			"Correct the URL in the secret, or give the function's subnets a route to it, such as a NAT gateway, and let its security groups out.")
	case errors.Is(err, notify.ErrSlackNeedsItsFormat):
		return one(Failed, err.Error(), "Set WEBHOOK_FORMAT to slack.")
	case err != nil:
		return one(Failed, err.Error(), "Run: aws secretsmanager put-secret-value --secret-id "+quoted(secret)+" --secret-string https://...")
	}
	detail := "the secret " + secret + " holds a URL"
	if connected {
		detail += ", and its host takes a connection"
	}
	return append(one(OK, detail, ""),
		one(Untested, "whether the webhook accepts a message can't be tried without sending one",
			"Deploy with WebhookEvents=all, and replace one instance: offramp roll NODE")...)
}

func (c *checker) bus(ctx context.Context) []Finding {
	if c.Bus == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch err := c.Bus.Probe(ctx); {
	case errors.As(err, new(*smithy.OperationError)):
		return c.failure(err)
	case err != nil:
		return one(Failed, err.Error(), "Correct EVENT_BUS, or allow events:PutEvents on that bus to the function's role.")
	}
	bus := c.settings.EventBus
	return append(one(OK, "the role may put events on the bus "+bus, ""),
		one(Untested, "EventBridge takes events for a bus that does not exist, and drops them",
			"Run: aws events describe-event-bus --name "+quoted(bus))...)
}
