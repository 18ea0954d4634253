package event

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
)

const (
	// rebalanceLasts is how long a rebalance recommendation counts. AWS never takes one back.
	rebalanceLasts = time.Hour
	// changeLasts is how long after its start a scheduled change counts, if it has no later end.
	changeLasts = 24 * time.Hour
	// changeIsNear is how long before its start a scheduled change counts. AWS usually announces one two weeks ahead.
	changeIsNear = 15 * 24 * time.Hour
	// maxEntities is more than fit in one page of a Health event, which is 256 KB.
	maxEntities = 10_000
)

var (
	typeCode = regexp.MustCompile(`^[\w-]{3,100}$`)
	// disruptive matches the type codes of the changes that stop or reboot an instance.
	disruptive = regexp.MustCompile(`RETIREMENT|REBOOT|STOP|TERMINATION|POWER_MAINTENANCE`)
	eventARN   = regexp.MustCompile(`^arn:[\w:/.-]{1,300}$`)
)

// sentOrNow returns an EventBridge event's time, or the present if it has none that can be true.
func (e envelope) sentOrNow() (time.Time, error) {
	if e.Detail == nil {
		return time.Time{}, errors.New("detail is missing")
	}
	sent, err := parseTime(e.Time)
	if sent.IsZero() || sent.After(time.Now()) {
		sent = time.Now().UTC()
	}
	return sent, err
}

func (e envelope) rebalance() (Message, error) {
	i, sent, err := e.interruption()
	if err != nil {
		return Message{}, err
	}
	n := notice.Notice{Instance: i.Instance, Kind: notice.Rebalance, Reason: "a rebalance recommendation", Sent: sent}
	n.Until = sent.Add(rebalanceLasts)
	return Message{Notices: []notice.Notice{n}}, nil
}

// healthEvent is the detail of an event from AWS Health.
type healthEvent struct {
	EventARN, Service, EventTypeCode, EventTypeCategory string
	StatusCode, StartTime, EndTime                      string
	AffectedEntities                                    []struct{ EntityValue, Status string }
}

func (e envelope) health() (m Message, err error) {
	sent, err := e.sentOrNow()
	if err != nil {
		return Message{}, err
	}
	var h healthEvent
	if err = unmarshal(e.Detail, &h); err == nil {
		m, err = h.message(sent)
	}
	if err != nil {
		return m, fmt.Errorf("detail: %w", err)
	}
	return m, nil
}

func (h healthEvent) message(sent time.Time) (m Message, err error) {
	if !is(h.Service, "EC2") || !is(h.EventTypeCategory, "scheduledChange") {
		return Message{Ignored: fmt.Sprintf("an AWS Health event that is no scheduled change in EC2: %.100q", h.EventTypeCode)}, nil
	}
	if len(h.AffectedEntities) > maxEntities {
		return m, fmt.Errorf("affectedEntities has more than the limit of %d", maxEntities)
	}
	code := strings.ToUpper(strings.TrimSpace(h.EventTypeCode))
	n := notice.Notice{Kind: notice.Maintenance, ID: lower(h.EventARN), Reason: code, Sent: sent}
	from, until, err := h.window()
	err = cmp.Or(require("eventArn", n.ID, eventARN, "an ARN"), require("eventTypeCode", n.Reason, typeCode, "a type code"), err)
	if err != nil {
		return m, err
	}
	if !disruptive.MatchString(n.Reason) {
		return Message{Ignored: n.Reason + " neither stops nor reboots an instance"}, nil
	}
	if from.After(sent) {
		n.From = from
	}
	for _, entity := range h.AffectedEntities {
		// An entity is an id or an ARN, and may as well be a volume or a dedicated host.
		value := lower(entity.EntityValue)
		n.Instance = value[strings.LastIndex(value, "/")+1:]
		n.Until = until
		if is(h.StatusCode, "closed") || is(entity.Status, "RESOLVED") {
			n.Until = sent
		}
		if hook.InstanceID.MatchString(n.Instance) {
			m.Notices = append(m.Notices, n)
		}
	}
	m.Notices = slices.Compact(m.Notices)
	if len(m.Notices) == 0 {
		m.Ignored = n.Reason + " names no instance"
	}
	return m, nil
}

// window is from when the change is near until it will be over. A retirement can have its start as its end too.
func (h healthEvent) window() (from, until time.Time, err error) {
	if strings.TrimSpace(h.EndTime) != "" {
		until, err = healthTime("endTime", h.EndTime)
		if err != nil || strings.TrimSpace(h.StartTime) == "" {
			return from, until, err
		}
	}
	start, err := healthTime("startTime", h.StartTime)
	if !until.After(start) {
		until = start.Add(changeLasts)
	}
	return start.Add(-changeIsNear), until, err
}

// healthTime reads a time in the form "Fri, 3 Jun 2022 05:01:10 GMT", or in RFC 3339.
func healthTime(field, value string) (time.Time, error) {
	value = strings.TrimSpace(value)
	t, err := time.Parse("Mon, 2 Jan 2006 15:04:05 GMT", strings.ToUpper(value))
	if err != nil {
		t, err = parseTime(value)
	}
	if err != nil || t.IsZero() {
		return t, invalid(field, value, `a time such as "Fri, 3 Jun 2022 05:01:10 GMT"`)
	}
	return t.UTC(), nil
}
