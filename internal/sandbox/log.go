package sandbox

import (
	"strings"
	"sync"
)

// Log collects the log of every process of the function. Its zero value is ready for use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Lines counts the lines that contain text, leaving out the reports.
func (l *Log) Lines(text string) (n int) {
	for line := range strings.Lines(l.String()) {
		if strings.Contains(line, text) && !strings.Contains(line, `"report":`) {
			n++
		}
	}
	return n
}
