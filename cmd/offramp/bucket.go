package main

import (
	"errors"

	"github.com/offramp/offramp/internal/store"
)

// store reaches the function's bucket on the operator's own credentials.
func (d deployment) store() (store.Store, error) {
	if d.settings.StateBucket == "" {
		return store.Store{}, errors.New("STATE_BUCKET is not set, so no departure is recorded")
	}
	return store.New(d.aws, d.settings.StateBucket), nil
}
