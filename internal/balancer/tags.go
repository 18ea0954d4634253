package balancer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/offramp/offramp/internal/awserr"
	"github.com/offramp/offramp/internal/batch"
	"github.com/offramp/offramp/internal/tags"
)

const (
	// tagsPerCall is the most that DescribeTags takes.
	tagsPerCall = 20
	// Above manyBalancers of one kind, their tags and the progress of a scan are kept in the bucket. Fewer are quick to read again.
	manyBalancers = 100
	// tagsMaxAge is how long cached tags are trusted, and so how long a change of tags can go unnoticed. Without the cache,
	// the tags of 3,000 target groups delay a deregistration by 30 s. Older tags are used, but read again before a departure ends.
	tagsMaxAge = 45 * time.Minute
	// tagsSaveInterval is the time between saves while there are more tags to read.
	tagsSaveInterval = time.Minute
)

// Ownership is what a load balancer's tags say.
type Ownership struct {
	// Own means that they name the cluster, and Managed that a controller, which obeys the exclusion label, registers its targets.
	Own     bool   `json:"own,omitempty"`
	Managed bool   `json:"managed,omitempty"`
	Service string `json:"service,omitempty"`
	// Foreign means that another cluster's controller registers them, so that none is a node of this cluster.
	Foreign bool `json:"foreign,omitempty"`
	// Read is when they were read. It is zero if they could not be.
	Read time.Time `json:"read"`
}

func ownershipOf(set tags.Set, cluster string) Ownership {
	byController := set["elbv2.k8s.aws/cluster"] == cluster
	o := Ownership{Own: byController || set.Name(cluster), Read: time.Now().UTC().Truncate(time.Second)}
	if o.Own {
		o.Service = cmp.Or(set["kubernetes.io/service-name"], set["service.k8s.aws/stack"])
	}
	o.Foreign = !o.Own && (set["elbv2.k8s.aws/cluster"] != "" || set["kubernetes.io/service-name"] != "" && set.NameSomeCluster())
	o.Managed = byController || o.Service != ""
	return o
}

// KnownTags has an Ownership for each load balancer of one kind.
type KnownTags map[string]Ownership

// TagCache keeps KnownTags between invocations.
type TagCache interface {
	Load(context.Context) (KnownTags, error)
	Save(context.Context, KnownTags) error
}

// readTagsOf passes over a load balancer that has been deleted, which would fail the call for all.
func readTagsOf(ctx context.Context, api api, ids []string) (map[string]tags.Set, error) {
	all := map[string]tags.Set{}
	return all, batch.Bisect(ids, func(err error) bool { return errors.Is(err, errDeleted) }, func(ids []string) error {
		some, err := api.tags(ctx, ids)
		maps.Copy(all, some)
		return err
	})
}

func (t *Tracker) readTags(inv *inventory, balancers []*loadBalancer) *call {
	ids := make([]string, len(balancers))
	for i, b := range balancers {
		ids[i] = b.id
	}
	doWithout := inv.doWithout()
	return &call{state: &inv.callState, do: func(ctx context.Context) (func(), error) {
		all, err := readTagsOf(ctx, inv.api, ids)
		unknown := doWithout(err)
		retryLater := unknown && !awserr.Denied(err)
		if unknown {
			t.log.Warn("could not read the tags of load balancers", "error", err)
			err = nil
		}
		return func() {
			for _, b := range balancers {
				switch {
				case !unknown:
					t.setOwnership(b, ownershipOf(all[b.id], t.Cluster))
				case !b.tagged: // it may be ours, and may serve any Service
					t.setOwnership(b, Ownership{Own: true, Managed: true})
				}
				b.tagsStale = false
				b.tagsFailed = retryLater
			}
			if inv.cache != nil && !unknown && len(inv.balancers) > manyBalancers {
				inv.tagsUnsaved = cmp.Or(inv.tagsUnsaved, time.Now())
			}
		}, err
	}}
}

func (t *Tracker) setOwnership(b *loadBalancer, o Ownership) {
	b.tagged, b.Ownership = true, o
	if !t.services[o.Service] {
		t.services = maps.Clone(t.services)
		t.services[o.Service] = true
	}
	t.reconsider(b)
	b.notify()
}

// loadTags returns nothing if the cache fails. That only costs calls.
func (t *Tracker) loadTags(ctx context.Context, cache TagCache) KnownTags {
	known, err := cache.Load(ctx)
	if err != nil && ctx.Err() == nil {
		t.log.Warn("could not read the cache of tags", "error", err)
	}
	return known
}

func (t *Tracker) saveTags(inv *inventory) *call {
	known := KnownTags{}
	for _, b := range inv.balancers {
		if !b.Read.IsZero() && !b.deleted {
			known[b.identity] = b.Ownership
		}
	}
	inv.tagsUnsaved = time.Time{}
	return &call{state: &inv.saving, do: func(ctx context.Context) (func(), error) {
		if err := inv.cache.Save(ctx, known); err != nil && ctx.Err() == nil {
			t.log.Warn("could not write the cache of tags", "error", err)
		}
		return func() {}, nil
	}}
}
