package drain

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDecide(t *testing.T) {
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(seconds int) time.Time { return began.Add(time.Duration(seconds) * time.Second) }
	refused := func(p *position) { p.tries = tries{evictions: 1, refused: true, retryAt: at(9999)} }
	for name, tc := range map[string]struct {
		now    int
		edit   func(*position)
		action action
		wake   int
	}{
		"a new pod is evicted":                  {0, func(*position) {}, evict, 240},
		"a held pod waits for the deadline":     {0, func(p *position) { p.hold, p.terms.Deadline = "held", at(600) }, wait, 525},
		"a refused pod waits":                   {239, refused, wait, 240},
		"and is tried when there is hope":       {100, func(p *position) { refused(p); p.hopeful = true }, evict, 240},
		"and is forced a grace period early":    {240, refused, force, 300},
		"but never before half-time":            {149, func(p *position) { refused(p); p.pod.Grace = time.Hour }, wait, 150},
		"nor while its budget moves":            {240, func(p *position) { refused(p); p.clock = at(200) }, wait, 440},
		"nor under an operator's hold":          {240, func(p *position) { refused(p); p.terms.Frozen = true }, wait, 300},
		"without force it is given up on":       {300, func(p *position) { refused(p); p.terms.Force = false }, giveUp, 9999},
		"silence is no refusal":                 {240, func(p *position) { refused(p); p.tries.refused = false }, wait, 300},
		"a marked pod is not evicted":           {0, func(p *position) { p.pod.Protected = "a marker" }, wait, 240},
		"a stopping pod gets its grace and 15s": {70, func(p *position) { p.pod.toldAt, p.pod.killAt = at(0), at(60) }, wait, 75},
	} {
		t.Run(name, func(t *testing.T) {
			p := position{pod: Pod{Grace: time.Minute}, terms: Terms{Timeout: 5 * time.Minute, Force: true}, began: began, clock: began, now: at(tc.now)}
			tc.edit(&p)

			m := decide(p)

			assert.Equal(t, tc.action, m.action)
			assert.Equal(t, at(tc.wake), m.wake)
		})
	}
}
