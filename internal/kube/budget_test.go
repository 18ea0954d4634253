package kube

import (
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestListsThatStartTogetherKeepToTheBudget(t *testing.T) {
	for name, c := range map[string]struct{ size, atOnce int }{"small pages": {1 << 10, 32}, "the pods of full nodes": {6 << 20, 10}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBudget()
				var mu sync.Mutex
				var open, most int
				count := func(change int) {
					mu.Lock()
					defer mu.Unlock()
					open += change
					most = max(most, open)
				}

				var lists sync.WaitGroup
				for i := range 200 {
					lists.Go(func() {
						release, err := b.reserve(t.Context(), reflect.TypeFor[*corev1.PodList]())
						if assert.NoError(t, err) {
							count(1)
							time.Sleep(time.Second + time.Duration(i)*time.Millisecond)
							count(-1)
							release(c.size)
						}
					})
				}
				lists.Wait()

				assert.Equal(t, c.atOnce, most)
			})
		})
	}
}

func TestAListThatFailsTellsNothingOfAPagesSize(t *testing.T) {
	b, kind := newBudget(), reflect.TypeFor[int]()
	release, err := b.reserve(t.Context(), kind)
	require.NoError(t, err)

	release(0)

	assert.EqualValues(t, unknownPage, b.expected(kind))
}
