package journal

import (
	"strconv"
	"time"
)

// Count is how many pods an app has had ready since a time.
type Count struct {
	At    time.Time
	Ready int
}

// ReadyCounts returns each change in the number of an app's ready pods. Before the first, it had none.
func (j *Journal) ReadyCounts(app string) (counts []Count) {
	for _, f := range j.Find(ReadyPods, app) {
		ready, _ := strconv.Atoi(f.Detail) // The sandbox wrote it.
		counts = append(counts, Count{f.At, ready})
	}
	return counts
}

// FewestReady returns the least number of ready pods that an app has had since it first had all its replicas.
func (j *Journal) FewestReady(app string, replicas int) (fewest int) {
	reached := false
	for _, c := range j.ReadyCounts(app) {
		if reached {
			fewest = min(fewest, c.Ready)
		} else if c.Ready >= replicas {
			reached = true
			fewest = c.Ready
		}
	}
	return fewest
}
