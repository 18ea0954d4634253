package kube

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const pageSize = 250

// Resource is what every typed client offers. L is its list type.
type Resource[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Query selects objects of type O, and reduces each to the V that is worth keeping.
type Query[L runtime.Object, O metav1.Object, V any] struct {
	// What names the objects in errors.
	What   string
	Client *Client
	From   Resource[L]
	Fields string
	Labels string
	// Keep reports false to leave an object out.
	Keep func(O) (V, bool)
}

// List reads the objects afresh, a page at a time.
func (q Query[L, O, V]) List(ctx context.Context) ([]V, error) {
	items, _, err := q.list(ctx)
	return sorted(items), err
}

func (q Query[L, O, V]) list(ctx context.Context) (items map[string]V, version string, err error) {
	items = map[string]V{}
	options := metav1.ListOptions{FieldSelector: q.Fields, LabelSelector: q.Labels, Limit: pageSize}
	for {
		info, err := q.readPage(ctx, options, items)
		if err != nil {
			return nil, "", fmt.Errorf("listing %s: %w", q.What, q.Client.Explain(ctx, err))
		}
		if info.Continue == "" {
			return items, info.ResourceVersion, nil
		}
		options.Continue = info.Continue
	}
}

// readPage adds one page to items, within the client's budget of bytes.
func (q Query[L, O, V]) readPage(ctx context.Context, options metav1.ListOptions, items map[string]V) (metav1.ListMeta, error) {
	release, err := q.Client.budget.reserve(ctx, reflect.TypeFor[L]())
	if err != nil {
		return metav1.ListMeta{}, err
	}
	size := 0
	defer func() { release(size) }()
	page, err := q.From.List(ctx, options)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	if sized, ok := runtime.Object(page).(interface{ Size() int }); ok {
		size = sized.Size()
	}
	info, err := meta.ListAccessor(page)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	err = meta.EachListItem(page, func(item runtime.Object) error {
		q.apply(items, watch.Added, item)
		return nil
	})
	return metav1.ListMeta{Continue: info.GetContinue(), ResourceVersion: info.GetResourceVersion()}, err
}

// apply reports whether the event touched items.
func (q Query[L, O, V]) apply(items map[string]V, kind watch.EventType, item runtime.Object) bool {
	object, ok := item.(O)
	if !ok {
		return false
	}
	key := object.GetNamespace() + "/" + object.GetName()
	if value, keep := q.Keep(object); keep && kind != watch.Deleted {
		items[key] = value
		return true
	}
	_, had := items[key]
	delete(items, key)
	return had
}

func sorted[V any](items map[string]V) []V {
	values := make([]V, 0, len(items))
	for _, key := range slices.Sorted(maps.Keys(items)) {
		values = append(values, items[key])
	}
	return values
}
