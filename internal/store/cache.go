package store

import "context"

const cacheVersion = 1

// Cache is an object that saves the next invocation calls. To lose it changes no outcome.
type Cache[T any] struct {
	store *Store
	key   string
}

type cached[T any] struct {
	Version int `json:"version"`
	Items   T   `json:"items"`
}

// NewCache returns the cache of that name.
func NewCache[T any](s *Store, name string) Cache[T] { return Cache[T]{s, "cache/" + name + ".json"} }

// Load returns the zero value if the cache is missing, damaged or of another format.
func (c Cache[T]) Load(ctx context.Context) (none T, err error) {
	if err := c.store.Claim(ctx); err != nil {
		return none, err
	}
	found, _, err := read[cached[T]](ctx, c.store, c.key)
	if err != nil && !isVacant(err) {
		return none, err
	}
	if found.Version != cacheVersion {
		return none, nil
	}
	return found.Items, nil
}

// Save replaces the cache.
func (c Cache[T]) Save(ctx context.Context, items T) error {
	_, err := put(ctx, c.store, c.key, cached[T]{cacheVersion, items}, always)
	return err
}
