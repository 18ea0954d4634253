package simulation

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/offramp/offramp/internal/sandbox"
	"github.com/offramp/offramp/internal/sandbox/apiserver"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// This file follows the lease by S3's answers to each invocation, and judges what is done without it.

// These facts have an invocation as their subject.
const (
	leaseTaken journal.Kind = "lease taken" // detail: "tick", if the invocation is one
	leaseLeft  journal.Kind = "lease left"
	// leaseFailed is the end of an invocation whose last call for the lease has failed.
	leaseFailed journal.Kind = "gave up on the lease"
)

// eventStored has the event's instance as its subject.
const eventStored journal.Kind = "event stored"

// leaseTerm is how long a lease outlives its holder's last word.
const leaseTerm = 30 * time.Second

// leadership is what S3 has told one invocation. The lambda's lock guards it.
type leadership struct {
	// leads is set from when it has taken the lease until it has tried to release it.
	leads bool
	// since is when it last began to lead, and deposed when another invocation then took the lease.
	since, deposed time.Duration
	failing        bool
}

// recordWrite is the last write of a record.
type recordWrite struct {
	admitted string
	// leaderSince tells which of two writers has succeeded the other.
	leaderSince time.Duration
}

var admittedField = regexp.MustCompile(`"admitted":"[^"]*"`)

// bucketWatcher is a process's client for AWS.
type bucketWatcher struct {
	*lambda
	process *process
	next    aws.HTTPClient
}

func (w bucketWatcher) Do(req *http.Request) (*http.Response, error) {
	name := path.Base(req.URL.Path)
	isLease := name == "lease.json" || name == "cluster.json" // the bucket's owner is read first
	isActive := strings.Contains(req.URL.Path, "/active/") && req.Method != http.MethodGet
	if !isLease && !isActive {
		return w.next.Do(req)
	}
	in, body := w.process.current.Load(), peekBody(req)
	resp, err := w.next.Do(req)
	written := err == nil && req.Method == http.MethodPut && resp.StatusCode == http.StatusOK

	w.mu.Lock()
	defer w.mu.Unlock()
	if isLease {
		in.failing = err != nil || resp.StatusCode >= http.StatusInternalServerError
	}
	switch instance, suffix, _ := strings.Cut(name, "."); {
	case name == "lease.json" && written:
		w.takeLease(in)
	case name == "lease.json" && req.Method == http.MethodDelete:
		w.leaveLease(in)
	case isLease:
	case req.Method == http.MethodDelete:
		delete(w.records, name)
	case written && strings.Contains(suffix, "event-"):
		w.Journal.Add(eventStored, instance, "")
	case written && admittedField.Match(body):
		w.judgeWrite(name, recordWrite{string(admittedField.Find(body)), in.since})
	}
	return resp, err
}

func peekBody(req *http.Request) []byte {
	if req.Body == nil {
		return nil
	}
	body, _ := io.ReadAll(req.Body) // It is in memory.
	req.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

func (l *lambda) takeLease(in *invocation) {
	if l.leader != nil && l.leader != in {
		l.leader.deposed = l.now()
	}
	l.leader = in
	in.deposed = never
	if in.leads || in.ctx.Err() != nil {
		return
	}
	in.leads = true
	in.since = l.now()
	var detail string
	if bytes.Equal(in.event, sandbox.Tick) {
		detail = string(ticked)
	}
	l.Journal.Add(leaseTaken, in.id, detail)
}

func (l *lambda) leaveLease(in *invocation) {
	if in.leads {
		in.leads = false
		l.Journal.Add(leaseLeft, in.id, "")
	}
}

// noteEnd is called when the invocation has returned, or has been killed.
func (l *lambda) noteEnd(in *invocation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaveLease(in)
	if in.failing {
		l.Journal.Add(leaseFailed, in.id, "")
	}
}

// judgeWrite checks that a record is replaced only by its own later state: not by another admission, and not by a deposed leader.
func (l *lambda) judgeWrite(name string, write recordWrite) {
	if last, exists := l.records[name]; exists && (write.admitted != last.admitted || write.leaderSince < last.leaderSince) {
		l.t.Errorf("rule 1: the record %s was overwritten at %s by an invocation that had not read it", name, l.now())
	}
	l.records[name] = write
}

// judgeFence checks that only the leader evicts, deletes a pod, purges or sends a document. A Spot warning may do so for its own instance.
func (l *lambda) judgeFence(in *invocation, req *http.Request) {
	act, instances := l.fencedAct(req)
	if act == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(instances) == 1 && l.isSpotWarning(in.event, instances[0]):
	case !in.leads:
		l.t.Errorf("rule 9: invocation %s asked to %s at %s, without the lease", in.id, act, l.now())
	case l.now() > l.plan.outages(s3Service).after(in.deposed, leaseTerm):
		l.t.Errorf("rule 9: invocation %s asked to %s at %s, though another had taken the lease at %s", in.id, act, l.now(), in.deposed)
	}
}

// fencedAct says what the request does, and to which instances, if it needs the lease.
func (s *simulation) fencedAct(req *http.Request) (act string, instances []string) {
	if strings.HasSuffix(req.Header.Get("X-Amz-Target"), ".SendCommand") {
		var command struct {
			DocumentName string
			InstanceIDs  []string
		}
		if err := json.Unmarshal(peekBody(req), &command); err != nil {
			s.t.Error(err)
		}
		return "run " + command.DocumentName, command.InstanceIDs
	}
	if req.Method == http.MethodGet || sandbox.ServiceOf(req) != kubeService {
		return "", nil
	}
	call := apiserver.Parse(req)
	if call.Resource != "pods" && !strings.HasPrefix(call.Resource, "pods/") {
		return "", nil
	}
	for _, f := range s.Journal.Find(journal.PodBound, call.Name) {
		instances = append(instances, f.Detail)
	}
	return call.Verb + " " + call.Resource + " of " + call.Name, instances
}

func (s *simulation) isSpotWarning(event []byte, instance string) bool {
	isSpot := s.spot != nil && s.spot.Instance == instance
	return isSpot && bytes.Contains(event, []byte(instance)) && bytes.Contains(event, []byte("Interruption Warning"))
}

// term is when one invocation worked as the leader.
type term struct {
	span
	byTick, killed bool
}

// readTerms returns them in order. Two overlap if a leader has lost S3, and has yet to learn of its successor.
func (s *simulation) readTerms() (terms []term) {
	for _, f := range s.Journal.Find(leaseTaken, "") {
		from := f.At.Sub(s.began)
		left := firstFrom(s.times(leaseLeft, f.Subject, ""), from)
		terms = append(terms, term{
			span:   span{from, min(left, firstFrom(s.times(outOfTime, "", f.Subject), from))},
			byTick: f.Detail != "",
			killed: slices.Contains(s.times(killed, "", f.Subject), left),
		})
	}
	return terms
}

// lossyTakeovers are when a leader took over from one that had ended, or was still at work, in an outage of S3.
// What that one had done since the outage began is not in the records.
func (s *simulation) lossyTakeovers(during span) (times []time.Duration) {
	terms := s.terms()
	for i := 1; i < len(terms); i++ {
		last, next := terms[i-1], terms[i]
		ended := min(last.To, next.From)
		if during.has(next.From) && s.plan.outages(s3Service).touch(span{ended, ended + time.Second}) {
			times = append(times, next.From)
		}
	}
	return times
}
