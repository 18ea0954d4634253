package batch

import "errors"

// Bisect is for a call that fails as a whole if one item is bad. It halves the items
// until each bad one is alone, and drops the errors of those.
func Bisect[T any](items []T, isBadItem func(error) bool, call func([]T) error) error {
	err := call(items)
	switch half := len(items) / 2; {
	case err == nil || !isBadItem(err):
		return err
	case half > 0:
		return errors.Join(Bisect(items[:half], isBadItem, call), Bisect(items[half:], isBadItem, call))
	}
	return nil
}
