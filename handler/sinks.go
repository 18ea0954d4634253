package handler

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/store"
)

// addNotifiers makes the clients of the webhook and of the event bus, if the settings name them.
func (h *Handler) addNotifiers(transport http.RoundTripper) {
	options := notify.Options{Cluster: h.settings.ClusterName, Failed: h.metrics.NotificationFailed}
	if !h.worksAlone() {
		options.Store = func(name string) notify.LedgerStore { return store.NewCache[notify.Delivered](h.bucket, name) }
	}
	if bus := h.settings.EventBus; bus != "" {
		h.clients.Bus = notify.NewBus(h.aws, bus)
		h.notifiers = append(h.notifiers, notify.NewNotifier(h.clients.Bus, options))
	}
	if secret := h.settings.WebhookSecret; secret != "" {
		h.clients.Webhook = notify.NewWebhook(h.aws, secret, h.settings.WebhookFormat, transport)
		options.OnlyTrouble = h.settings.WebhookEvents == config.TroubleEvents
		h.notifiers = append(h.notifiers, notify.NewNotifier(h.clients.Webhook, options))
	}
}

// sinks returns the destinations of one invocation's events.
func (h *Handler) sinks(ctx context.Context, log *slog.Logger) []notify.Sink {
	sinks := []notify.Sink{notify.Log(log), notify.Metrics(h.metrics), notify.Kubernetes(log, h.clients.Cluster)}
	sinks = append(sinks, notify.PodEvents(log, h.clients.Cluster)...)
	for _, n := range h.notifiers {
		sinks = append(sinks, n.Sink(ctx, log))
	}
	return sinks
}
