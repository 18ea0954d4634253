package batch_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/batch"
)

var errUnlucky = errors.New("unlucky")

type answer struct {
	value int
	err   error
}

// ask asks for the keys in order, without waiting for one before the next.
func ask(ctx context.Context, b *batch.Batcher[int, int], keys ...int) []answer {
	answers := make([]answer, len(keys))
	for i, key := range keys {
		go func() { answers[i].value, answers[i].err = b.Get(ctx, key) }()
		synctest.Wait()
	}
	time.Sleep(time.Minute)
	synctest.Wait()
	return answers
}

// doubler takes a second a call, knows nothing of 7, and fails on 13.
type doubler struct{ calls [][]int }

func (d *doubler) many(ctx context.Context, keys []int) (map[int]int, error) {
	d.calls = append(d.calls, keys)
	time.Sleep(time.Second)
	values := map[int]int{}
	for _, key := range keys {
		if key == 13 {
			return nil, errUnlucky
		}
		values[key] = 2 * key
	}
	delete(values, 7)
	return values, ctx.Err()
}

func TestKeysThatArriveDuringACallShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d doubler
		answers := ask(t.Context(), batch.New(t.Context(), 2, d.many), 1, 2, 7, 4, 13, 5)
		assert.Equal(t, [][]int{{1}, {2, 7}, {4, 13}, {5}}, d.calls)
		assert.Equal(t, []answer{{value: 2}, {value: 4}, {}, {err: errUnlucky}, {err: errUnlucky}, {value: 10}}, answers)
	})
}

func TestACallerThatLeavesSpoilsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(t.Context(), 2, new(doubler).many)
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err := b.Get(impatient, 1)
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Equal(t, time.Millisecond, time.Since(began))
		assert.Equal(t, []answer{{value: 4}}, ask(t.Context(), b, 2))
		assert.Equal(t, []answer{{value: 6}}, ask(t.Context(), b, 3), "an idle batcher starts again")
	})
}

func TestEachSharesEqualKeysAndKeepsErrorsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d doubler
		b := batch.Each(t.Context(), func(ctx context.Context, key int) (int, error) {
			values, err := d.many(ctx, []int{key})
			return values[key], err
		})
		assert.Equal(t, []answer{{value: 2}, {value: 4}, {err: errUnlucky}, {value: 4}, {value: 6}}, ask(t.Context(), b, 1, 2, 13, 2, 3))
		assert.Equal(t, [][]int{{1}, {2}, {13}, {3}}, d.calls)
	})
}
