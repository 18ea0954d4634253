package event_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/event"
	"github.com/offramp/offramp/internal/hook"
	"github.com/offramp/offramp/internal/notice"
)

const (
	noticed  = "i-0123456789abcdef0"
	entities = `[{"entityValue": "` + noticed + `", "status": "PENDING"}]`
)

func march(day, hour, minute int) time.Time {
	return time.Date(2026, 3, day, hour, minute, 0, 0, time.UTC)
}

func retirement(instance string, until time.Time) notice.Notice {
	return notice.Notice{
		Instance: instance, Kind: notice.Maintenance, Reason: "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", Sent: march(2, 9, 15), Until: until,
		ID: "arn:aws:health:us-east-1::event/ec2/aws_ec2_instance_retirement_scheduled/aws_ec2_instance_retirement_scheduled_4471",
	}
}

func changed(t *testing.T, name, from, to string) string {
	t.Helper()
	require.Contains(t, sample(t, name), from)
	return strings.Replace(sample(t, name), from, to, 1)
}

func TestWarningsAndNoticesReadTheSameAsPeopleSaveThem(t *testing.T) {
	warning := event.Message{Action: &hook.Action{Instance: noticed, Interrupted: march(2, 9, 17)}}
	for name, want := range map[string]event.Message{
		"spot.json": warning, "capacity-reservation.json": warning,
		"maintenance.json": {Notices: []notice.Notice{retirement(noticed, march(16, 8, 0))}},
		"rebalance.json": {Notices: []notice.Notice{
			{Instance: noticed, Kind: notice.Rebalance, Reason: "a rebalance recommendation", Sent: march(2, 9, 15), Until: march(2, 10, 15)},
		}},
	} {
		saved := sample(t, name)
		for form, payload := range map[string]string{
			"as it is": saved, "BOM": "\ufeff" + saved, "CRLF": strings.ReplaceAll(saved, "\n", "\r\n"), "in SNS": inSNS(t, saved),
			"upper case": strings.ToUpper(saved), "lower case": strings.ToLower(saved), "spaces": strings.ReplaceAll(saved, `": "`, `": " `),
		} {
			assert.Equal(t, want, only(t, payload), "%s, %s", name, form)
		}
	}
}

func TestAReservationsWarningMayBringTheDeadlineForward(t *testing.T) {
	for at, want := range map[string]time.Time{"2026-03-02T09:16:00Z": march(2, 9, 16), "2026-03-02T11:00:00Z": march(2, 9, 17), "soon": march(2, 9, 17)} {
		assert.Equal(t, want, only(t, changed(t, "capacity-reservation.json", "2026-03-02T09:17:00Z", at)).Action.Interrupted, at)
	}
}

func TestTheFormsOfAScheduledChange(t *testing.T) {
	const other = "i-0fedcba9876543210"
	ends, sent := march(16, 8, 0), march(2, 9, 15)
	for name, c := range map[string]struct {
		from, to string
		want     []notice.Notice
	}{
		"no end":           {`"endTime"`, `"other"`, []notice.Notice{retirement(noticed, march(17, 6, 0))}},
		"a one-digit day":  {"Mon, 16 Mar 2026 08", "Tue, 7 Apr 2026 08", []notice.Notice{retirement(noticed, march(31+7, 8, 0))}},
		"RFC 3339":         {"Mon, 16 Mar 2026 08:00:00 GMT", "2026-03-16T08:00:00Z", []notice.Notice{retirement(noticed, ends)}},
		"closed":           {"upcoming", "closed", []notice.Notice{retirement(noticed, sent)}},
		"another service":  {`"EC2"`, `"RDS"`, nil},
		"another category": {"scheduledChange", "issue", nil},
		"a host":           {entities, `[{"entityValue": "h-0123456789abcdef0"}]`, nil},
		"an ARN, a volume and one that is resolved": {
			entities, `[{"entityValue": "arn:aws:ec2:us-east-1:123456789012:instance/` + noticed + `"}, {"entityValue": "vol-1"}, {"entityValue": "` + other + `", "status": "RESOLVED"}]`,
			[]notice.Notice{retirement(noticed, ends), retirement(other, sent)},
		},
	} {
		m := only(t, changed(t, "maintenance.json", c.from, c.to))
		assert.Equal(t, c.want, m.Notices, name)
		assert.Equal(t, c.want == nil, m.Ignored != "", name)
	}
}

func TestAMalformedNoticeNamesItsField(t *testing.T) {
	for want, payload := range map[string]string{
		"detail: instance-id is missing":   changed(t, "rebalance.json", "instance-id", "id"),
		"detail: endTime: \"next week\"":   changed(t, "maintenance.json", "Mon, 16 Mar 2026 08:00:00 GMT", "next week"),
		"detail: eventArn is missing":      changed(t, "maintenance.json", "eventArn", "arn"),
		"detail: eventTypeCode: \"A\\nB\"": changed(t, "maintenance.json", `"AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"`, `"a\nb"`),
		"AffectedEntities: must not be":    changed(t, "maintenance.json", entities, `"all"`),
		"more than the limit of 10000":     changed(t, "maintenance.json", entities, "["+strings.Repeat("{},", 10_000)+"{}]"),
	} {
		_, err := event.Decode([]byte(payload))
		assert.ErrorContains(t, err, want)
	}
}
