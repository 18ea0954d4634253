package store

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// InMemory returns an empty store for an invocation that works alone.
func InMemory() *Store {
	return &Store{backend: &memory{objects: map[string]memoryObject{}}}
}

type memory struct {
	mu      sync.Mutex
	objects map[string]memoryObject
	writes  int
}

type memoryObject struct {
	object
	body []byte
}

func (m *memory) get(_ context.Context, key string) (body []byte, etag string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	o, exists := m.objects[key]
	if !exists {
		return nil, "", ErrMissing
	}
	return o.body, o.etag, nil
}

func (m *memory) put(_ context.Context, key string, body []byte, c condition) (etag string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.check(key, c); err != nil {
		return "", err
	}
	m.writes++
	etag = strconv.Itoa(m.writes)
	m.objects[key] = memoryObject{object{key: key, etag: etag, written: time.Now()}, body}
	return etag, nil
}

func (m *memory) delete(_ context.Context, key string, c condition) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.check(key, c); err != nil {
		return err
	}
	delete(m.objects, key)
	return nil
}

func (m *memory) check(key string, c condition) error {
	o, exists := m.objects[key]
	switch {
	case c == always, c == absent && !exists, c == condition(o.etag):
		return nil
	case !exists:
		return ErrMissing
	}
	return ErrConflict
}

func (m *memory) walk(_ context.Context, prefix, after string, visit func(object) error) error {
	m.mu.Lock()
	objects := maps.Clone(m.objects)
	m.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		if !strings.HasPrefix(key, prefix) || key <= after {
			continue
		}
		if err := visit(objects[key].object); err != nil {
			return err
		}
	}
	return nil
}
