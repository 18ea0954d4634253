package drain

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/change"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/retry"
)

type attachment struct{ node, volume string }

func attachmentQuery(client *kube.Client) kube.Query[*storagev1.VolumeAttachmentList, *storagev1.VolumeAttachment, attachment] {
	return kube.Query[*storagev1.VolumeAttachmentList, *storagev1.VolumeAttachment, attachment]{
		What: "volumeattachments", Client: client, From: client.Storage.VolumeAttachments(),
		Keep: func(va *storagev1.VolumeAttachment) (attachment, bool) {
			// An inline volume has no name by which to tell whose it is.
			if name := va.Spec.Source.PersistentVolumeName; name != nil {
				return attachment{va.Spec.NodeName, *name}, true
			}
			return attachment{}, false
		},
	}
}

// AwaitVolumes waits until the node's volumes have detached, except those of
// pods that stay, or until ctx ends. It adds the volumes that it waited for to awaited.
func (n *Node) AwaitVolumes(ctx context.Context, log *slog.Logger, drain record.Drain, awaited []string) (report.Outcome, []string) {
	cache := n.cluster.attachments.get(n.Client)
	var kept map[string]bool
	for {
		view := cache.Await(ctx)
		var attached []string
		for _, a := range view.Items {
			if a.node == n.Name && !kept[a.volume] {
				attached = append(attached, a.volume)
			}
		}
		if len(attached) > 0 && kept == nil {
			err := retry.Do(ctx, log, "finding the volumes of pods that stay", func(ctx context.Context) (err error) {
				kept, err = n.keptVolumes(ctx, drain)
				return err
			})
			if err != nil {
				return report.Failed.Because(err.Error()), awaited
			}
			continue
		}
		awaited = slices.Compact(slices.Sorted(slices.Values(slices.Concat(awaited, attached))))

		switch {
		case view.Synced && len(awaited) == 0:
			return report.Done.Because("no volume had to detach"), nil
		case view.Synced && len(attached) == 0:
			return report.Done.Because(report.Count(len(awaited), "volume") + " detached"), awaited
		case ctx.Err() != nil && view.Err != nil:
			return report.Failed.Because(view.Err.Error()), awaited
		case ctx.Err() != nil && !view.Synced:
			return report.TimedOut.Because("the list of volumeattachments did not come"), awaited
		case ctx.Err() != nil:
			return report.TimedOut.Because("still attached: " + report.List(attached)), awaited
		}
		change.Wait(ctx, view.Changed, time.Time{})
	}
}

// keptVolumes returns the volumes of the pods that stay on the node, or that the drain has given up on.
func (n *Node) keptVolumes(ctx context.Context, drain record.Drain) (map[string]bool, error) {
	pods, err := n.Pods(ctx)
	if err != nil {
		return nil, err
	}
	kept := map[string]bool{}
	for _, p := range pods {
		if p.finished || p.Terminating && !drain.Pods[p.UID].GivenUp {
			continue
		}
		for _, name := range p.claims {
			claim, err := n.Client.Core.PersistentVolumeClaims(p.Namespace).Get(ctx, name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				continue
			}
			if err != nil {
				return nil, fmt.Errorf("reading the claim %s/%s: %w", p.Namespace, name, n.Client.Explain(ctx, err))
			}
			kept[claim.Spec.VolumeName] = true
		}
	}
	return kept, nil
}
