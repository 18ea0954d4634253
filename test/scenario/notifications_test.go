package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/notify"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// withWebhook has the function send JSON to a receiver.
func (s *stage) withWebhook(settings ...string) *sandbox.Receiver {
	r := s.AddReceiver()
	s.set(append(r.Settings(), settings...)...)
	return r
}

func withBothDestinations(s *stage) {
	r := s.withWebhook("WEBHOOK_EVENTS=all", "EVENT_BUS=alerts")
	s.depart(s.AddNode())
	assert.NotEmpty(s.t, r.Deliveries())
	assert.NotEmpty(s.t, s.Cloud.Events())
}

func topicsOf(deliveries []sandbox.Delivery) (topics []notify.Topic) {
	for _, d := range deliveries {
		topics = append(topics, d.Topic)
	}
	return topics
}

// onBus returns the messages that the event bus has taken.
func (s *stage) onBus() (deliveries []sandbox.Delivery) {
	for _, e := range s.Cloud.Events() {
		d := sandbox.Delivery{At: e.At, Body: []byte(e.Detail)}
		require.NoError(s.t, json.Unmarshal(d.Body, &d.Message))
		assert.Equal(s.t, []string{"offramp", string(d.Topic), "alerts"}, []string{e.Source, e.DetailType, e.EventBusName})
		deliveries = append(deliveries, d)
	}
	return deliveries
}

// since is how long after the first scale-in a moment was.
func (s *stage) since(at time.Time) time.Duration {
	return at.Sub(s.Journal.Find(journal.ScaledIn, "")[0].At)
}

func TestABlockedPodIsToldOfThenWarnedOfThenForced(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		node := s.blocked(30 * second)
		node.AddPods(sandbox.Pod{Name: "web"})
		s.drainTimeout(15 * minute)

		s.depart(node)

		got := r.Deliveries()
		if s.interrupted(crash) {
			require.Subset(t, topicsOf(got), []notify.Topic{notify.TopicBlocked, notify.TopicWarning}, "the last message can die with its worker")
			return
		}
		require.Equal(t, []notify.Topic{notify.TopicBlocked, notify.TopicWarning, notify.TopicForced, notify.TopicUnblocked}, topicsOf(got))
		forced := s.at(journal.Deleted, "db")
		assert.Less(t, s.since(got[0].At), 2*minute)
		assert.InDelta(t, 5*minute, forced-s.since(got[1].At), float64(notify.LeadTime+s.handOverTime()))
		for _, d := range got[:3] {
			require.Len(t, d.Items, 1)
			item := d.Items[0]
			assert.Equal(t, []string{"demo", node.Instance, node.Name, "shop/db", "shop/db-budget"}, []string{d.Cluster, item.Instance, item.Node, item.Pod, item.PDB})
			assert.Contains(t, item.Cause, "db-budget")
			assert.True(t, d.Trouble)
		}
		for _, d := range got[:2] {
			assert.Equal(t, "offramp hold "+node.Instance, d.Command)
			assert.InDelta(t, forced, s.since(d.Deadline), float64(second+s.handOverTime()))
		}
		assert.NotContains(t, s.log.String(), sandbox.ReceiverToken)
	})
}

// told checks the topics of all messages. A crash can take with it one that was being gathered, or repeat one that was on the wire.
func (s *stage) told(got []sandbox.Delivery, want ...notify.Topic) {
	s.t.Helper()
	if s.interrupted(crash) {
		assert.Subset(s.t, want, topicsOf(got))
	} else {
		require.Equal(s.t, want, topicsOf(got))
	}
}

// warnedInTime checks that each pod which was deleted had been named in a warning by then.
func (s *stage) warnedInTime(r *sandbox.Receiver, pods int) {
	s.t.Helper()
	deleted := s.Journal.Find(journal.Deleted, "")
	require.Len(s.t, deleted, pods)
	for _, fact := range deleted {
		warned := r.Warned(s.Namespace + "/" + fact.Subject)
		assert.True(s.t, !warned.IsZero() && warned.Before(fact.At), "%s was deleted at %s, and warned of at %s", fact.Subject, fact.At, warned)
	}
}

func TestTheWarningComesFirstHoweverShortTheTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{second, 6 * second, 40 * second} {
		for name, trouble := range map[string]func(*stage, *sandbox.Receiver){
			"all is well": func(*stage, *sandbox.Receiver) {},
			"the receiver is slow": func(_ *stage, r *sandbox.Receiver) {
				r.AnswerWith(func() sandbox.Answer { return sandbox.Answer{Delay: 2 * second} })
			},
			"the ledger hangs": func(s *stage, _ *sandbox.Receiver) {
				s.HangWhen(func(req *http.Request) bool { return strings.Contains(req.URL.Path, "/cache/webhook-") })
			},
		} {
			t.Run(fmt.Sprint(timeout, " and ", name), func(t *testing.T) {
				virtual(t, func(t *testing.T, s *stage) {
					r := s.withWebhook()
					trouble(s, r)
					s.drainTimeout(timeout)

					s.depart(s.blocked(second))

					s.warnedInTime(r, 1)
					assert.Equal(t, notify.TopicWarning, r.Deliveries(notify.TopicWarning, notify.TopicForced)[0].Topic)
				})
			})
		}
	}
}

func TestASpotWarningLeavesTimeForTheWarning(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		node := s.blocked(30 * second)

		s.send(node.Interrupt())
		s.tickFor(3 * minute)

		s.warnedInTime(r, 1)
		assert.Empty(t, r.Deliveries(notify.TopicEnded), "it did all that two minutes allow")
	})
}

func TestAPodThatWillBeCutOffIsWarnedOf(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		s.drainTimeout(4 * minute)
		node := s.AddNode()
		node.AddPods(sandbox.Pod{Name: "slow", Stop: time.Hour})

		s.depart(node)

		got := r.Deliveries()
		s.told(got, notify.TopicWarning, notify.TopicEnded)
		assert.Equal(t, notify.CutOff, got[0].Items[0].Action)
		assert.Contains(t, got[0].Summary, "shop/slow on "+node.Name+" ("+node.Instance+") will be cut off at ")
		assert.Less(t, s.since(got[0].At), s.completed(node)-minute)
	})
}

func TestWhatNeedsNoPersonIsNoNews(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		node := s.AddNode()
		s.AddStatefulSet(6, sandbox.Pod{Name: "db", Start: 25 * second, Stop: second})
		s.AddBudget(sandbox.Budget{App: "db", MaxUnavailable: 1})
		s.AddNode()

		s.depart(node)

		assert.Greater(t, s.completed(node), 2*minute, "the PDB kept pods waiting")
		assert.Empty(t, r.Tries())
		assert.Zero(t, s.calls("GetSecretValue"))
		assert.Empty(t, s.Cloud.Objects("cache/"))
	})
}

func TestAnAbandonedDepartureNeedsAPerson(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		s.abandonOnFailure()
		s.drainTimeout(3 * minute)
		node := s.blocked(second)

		s.depart(node)

		got := r.Deliveries()
		if s.told(got, notify.TopicBlocked, notify.TopicUnblocked, notify.TopicEnded); len(got) == 3 {
			assert.Zero(t, got[0].Deadline, "nothing will be forced")
			assert.Equal(t, report.Abandon, got[2].Items[0].Result)
			assert.Contains(t, got[2].Items[0].Cause, "drain timed-out: shop/db is kept by")
			assert.Equal(t, "offramp history "+node.Instance, got[2].Command)
		}
	})
}

func TestManyNodesThatOnePDBBlocksAreOneMessage(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		const count = 200
		r := s.withWebhook()
		nodes := make([]*sandbox.Node, count)
		for i := range nodes {
			nodes[i] = s.AddNode()
			nodes[i].Bind(sandbox.Pod{Name: fmt.Sprint("db-", i), App: "db", Stop: second})
		}
		s.Until("the pods", func() bool { return s.Ready("db") == count })
		s.AddBudget(sandbox.Budget{App: "db", MinAvailable: count})
		s.drainTimeout(8 * minute)

		// The scale-in comes in waves, over longer than any message is gathered.
		for wave := range slices.Chunk(nodes, count/4) {
			var events [][]byte
			for _, n := range wave {
				events = append(events, n.ScaleIn())
			}
			s.send(snsBatch(events...))
			time.Sleep(20 * second)
		}
		s.tickFor(5 * minute)
		s.deleteBudget("db")
		s.await(nodes...)

		got := r.Deliveries()
		if s.told(got, notify.TopicBlocked, notify.TopicWarning, notify.TopicUnblocked); !s.interrupted(crash) {
			assert.Len(t, got[1].Items, count)
			assert.Contains(t, got[1].Summary, "200 pods on 200 nodes will be forced from ")
			assert.Equal(t, "offramp hold --all", got[1].Command)
		}
		s.never(journal.Deleted, "")
	})
}

func TestEachPodOfAPDBIsWarnedOfAgainBeforeItsTurn(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		s.drainTimeout(10 * minute)

		s.departAll(s.brokers()...)

		s.warnedInTime(r, 2)
		warnings := r.Deliveries(notify.TopicWarning)
		last := warnings[len(warnings)-1]
		assert.InDelta(t, s.times(journal.Deleted)[1], s.since(last.Deadline), float64(2*second+s.handOverTime()))
		assert.Regexp(t, `\(kafka-\S+ is Pending`, last.Items[0].Cause)
		if !s.interrupted(crash) {
			assert.Len(t, warnings, 2)
		}
	})
}

func TestANewWorkerRepeatsNoMessageAndLosesNoWarning(t *testing.T) {
	// The warning is due at 4m30s, and is then gathered for 2 s.
	for _, at := range []time.Duration{65 * second, 3 * minute, 4*minute + 31*second, 6 * minute} {
		for _, way := range []interruption{handOver, crash} {
			t.Run(fmt.Sprint(way, " at ", at), func(t *testing.T) {
				virtual(t, func(t *testing.T, s *stage) {
					r := s.withWebhook("EVENT_BUS=alerts")
					s.drainTimeout(9*minute + 30*second)
					node, first := s.blocked(30*second), s.function()
					ctx, cancel := context.WithCancel(t.Context())
					s.after(at, func() {
						first.killed.Store(way == crash)
						cancel()
					})

					_, _ = first.Handler.Handle(ctx, node.ScaleIn()) // it is cut short
					s.send(sandbox.Tick)
					s.await(node)

					s.warnedInTime(r, 1)
					s.told(r.Deliveries(), notify.TopicBlocked, notify.TopicWarning, notify.TopicForced, notify.TopicUnblocked)
					s.told(s.onBus(), notify.TopicStarted, notify.TopicBlocked, notify.TopicWarning, notify.TopicForced, notify.TopicUnblocked, notify.TopicEnded)
					assert.Len(t, s.podEvents("db", "DrainBlocked"), 1)
				})
			})
		}
	}
}

func TestNoReceiverDelaysADeparture(t *testing.T) {
	for name, answer := range map[string]sandbox.Answer{
		"silent":      {Delay: time.Hour},
		"down":        {Status: http.StatusInternalServerError, Body: "cannot POST /services/" + sandbox.ReceiverToken},
		"busy":        {Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}},
		"revoked":     {Status: http.StatusNotFound, Body: "no_service"},
		"refusing":    {Status: http.StatusBadRequest, Body: "invalid_payload"},
		"redirecting": {Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {"/services/" + sandbox.ReceiverToken}}},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(t *testing.T, s *stage) {
				var metrics sandbox.Log
				s.metrics = &metrics
				r := s.withWebhook("WEBHOOK_EVENTS=all")
				r.AnswerWith(func() sandbox.Answer { return answer })
				s.drainTimeout(3 * minute)
				node := s.blocked(second)

				s.depart(node)

				s.soonAfter(3*minute, s.completed(node), 2*second)
				assert.Empty(t, r.Deliveries())
				assert.Less(t, len(r.Tries()), 60)
				assert.NotContains(t, s.log.String(), sandbox.ReceiverToken)
				if !s.interrupted(handOver, crash) {
					assert.Equal(t, 1, s.log.Lines("a notification failed"))
					assert.Equal(t, 1, s.log.Lines(`"undelivered":5`))
					assert.Equal(t, len(r.Tries()), metrics.Lines(`"FailedNotifications":1`))
				}
			})
		})
	}
}

func TestAReceiverGetsThePauseThatItAsksFor(t *testing.T) {
	virtual(t, func(_ *testing.T, s *stage) {
		r := s.withWebhook()
		next := sandbox.Answer{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"30"}}}
		r.AnswerWith(func() (answer sandbox.Answer) {
			answer, next = next, sandbox.Answer{}
			return answer
		})

		s.depart(s.blocked(second))

		s.told(r.Deliveries(), notify.TopicBlocked, notify.TopicWarning, notify.TopicForced, notify.TopicUnblocked)
		if tries := r.Tries(); !s.interrupted(handOver, crash) {
			s.soonAfter(30*second, tries[1].Sub(tries[0]), second)
		}
	})
}

func TestAReceiverThatComesBackHearsOnlyWhatIsStillTrue(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook()
		r.AnswerWith(func() sandbox.Answer { return sandbox.Answer{Status: http.StatusBadGateway} })
		node := s.blocked(second)
		node.AddPods(sandbox.Pod{Name: "cache", Stop: second})
		s.AddBudget(sandbox.Budget{App: "cache", MinAvailable: 1})
		s.after(10*minute+30*second, func() { s.deleteBudget("cache") })
		s.after(11*minute, func() { r.AnswerWith(func() sandbox.Answer { return sandbox.Answer{} }) })

		s.depart(node)

		s.warnedInTime(r, 1)
		assert.NotEmpty(t, r.Deliveries(notify.TopicBlocked))
		for _, d := range r.Deliveries() {
			assert.NotContains(t, string(d.Body), "shop/cache")
		}
	})
}

func TestMessagesGoWithoutABucket(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		r := s.withWebhook("STATE_BUCKET=", "ROUTE_PURGE_DOCUMENT=")
		s.drainTimeout(5 * minute)

		_, err := s.invoke(s.blocked(second).ScaleIn())

		require.NoError(t, err)
		s.told(r.Deliveries(), notify.TopicBlocked, notify.TopicWarning, notify.TopicForced, notify.TopicUnblocked)
	})
}

func TestSlackGetsItsOwnFormat(t *testing.T) {
	anywhere(t, func(t *testing.T, s *stage) {
		r := s.withWebhook("WEBHOOK_FORMAT=")
		s.Cloud.PutSecret(sandbox.WebhookSecret, " "+r.URL+"\r\n")
		s.drainTimeout(2 * minute)
		node := s.blocked(second)

		s.depart(node)

		require.NotEmpty(t, r.Deliveries())
		var first struct{ Text string }
		require.NoError(t, json.Unmarshal(r.Deliveries()[0].Body, &first))
		assert.Contains(t, first.Text, "demo: "+s.Namespace+"/db ")
		assert.Contains(t, string(r.Deliveries()[0].Body), "`offramp hold "+node.Instance+"`")
	})
}

func TestTheBusGetsEachEventOnceThoughEntriesFail(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.set("EVENT_BUS=alerts")
		entries := 0
		s.Cloud.FailEvents(func(cloud.Event) string {
			if entries++; entries%7 == 0 {
				return "ThrottlingException"
			}
			return ""
		})
		var nodes []*sandbox.Node
		for i := range 25 {
			nodes = append(nodes, s.AddNode())
			nodes[i].AddPods(sandbox.Pod{Name: fmt.Sprint("web-", i), Stop: 10 * second})
		}

		s.departAll(nodes...)

		all := s.onBus()
		for _, n := range nodes {
			own := slices.DeleteFunc(slices.Clone(all), func(d sandbox.Delivery) bool { return len(d.Items) != 1 || d.Items[0].Instance != n.Instance })
			s.told(own, notify.TopicStarted, notify.TopicEnded)
		}
		assert.Less(t, s.calls("PutEvents"), 20)
	})
}

func TestTheRoleMayNotifyOnlyWhereItIsSetTo(t *testing.T) {
	virtual(t, func(t *testing.T, s *stage) {
		s.expectDenied("events:PutEvents", "secretsmanager:GetSecretValue")
		r := s.AddReceiver()
		for _, stack := range [][]string{nil, {"WEBHOOK_SECRET=another", "EVENT_BUS=another"}} {
			options := s.HandlerOptions(sandbox.Process{Settings: stack})

			_, secret := notify.NewWebhook(*options.AWS, sandbox.WebhookSecret, "json", options.WebhookTransport).Probe(t.Context())
			bus := notify.NewBus(*options.AWS, "alerts").Probe(t.Context())

			assert.ErrorContains(t, secret, "AccessDeniedException")
			assert.ErrorContains(t, bus, "AccessDeniedException")
		}
		assert.Empty(t, r.Tries())
	})
}
