package sandbox

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"
)

// Alarm goes off when one data point of its metric is over the threshold.
type Alarm struct {
	Name, Metric string
	Threshold    float64
}

// RefreshAlarms are those of the template that stop an instance refresh. A test holds them equal.
var RefreshAlarms = []Alarm{
	{"offramp-stalled-drain", "SecondsStalled", 420},
	{"offramp-launch-timeout", "LaunchTimeouts", 0},
	{"offramp-workload-harmed", "WorkloadsHarmed", 0},
	{"offramp-forced-pod", "PodsForcedByTimeout", 0},
	{"offramp-stuck-instance", "InstancesStuck", 0},
}

// RefreshAlarmsSetting is the function's variable that names them.
func RefreshAlarmsSetting() string {
	var names []string
	for _, a := range RefreshAlarms {
		names = append(names, a.Name)
	}
	return "REFRESH_ALARMS=" + strings.Join(names, " ")
}

// Alarms takes the function's metrics, one line a write, and evaluates RefreshAlarms.
type Alarms struct {
	mu     sync.Mutex
	raised map[string]time.Time
}

func (a *Alarms) Write(line []byte) (int, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(line, &members); err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, alarm := range RefreshAlarms {
		var value float64
		if json.Unmarshal(members[alarm.Metric], &value) == nil && value > alarm.Threshold && a.raised[alarm.Name].IsZero() {
			if a.raised == nil {
				a.raised = map[string]time.Time{}
			}
			a.raised[alarm.Name] = time.Now().Add(time.Minute) // CloudWatch evaluates once a minute
		}
	}
	return len(line), nil
}

// Raised returns one of the named alarms that has gone off, or "".
func (a *Alarms) Raised(names []string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(names, func(name string) bool { return !a.raised[name].IsZero() && time.Now().After(a.raised[name]) }); i >= 0 {
		return names[i]
	}
	return ""
}
