package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

// progress shows the function's log to a person, a line for each change of state.
type progress struct {
	out   io.Writer
	mu    *sync.Mutex
	began *time.Time
	attrs []slog.Attr
}

func newProgress(out io.Writer) progress {
	return progress{out: out, mu: new(sync.Mutex), began: new(time.Time)}
}

func (progress) Enabled(context.Context, slog.Level) bool { return true }
func (p progress) WithGroup(string) slog.Handler          { return p }

func (p progress) WithAttrs(attrs []slog.Attr) slog.Handler {
	p.attrs = slices.Concat(p.attrs, attrs)
	return p
}

func (p progress) Handle(_ context.Context, r slog.Record) error {
	values := map[string]string{}
	r.AddAttrs(p.attrs...)
	r.Attrs(func(a slog.Attr) bool {
		values[a.Key] = a.Value.String()
		return true
	})
	columns, line := "", r.Message
	switch detail := cmp.Or(values["error"], values["reason"], values["result"]); {
	case values["step"] != "":
		columns = fmt.Sprintf("%-*s  %-9s  ", len(report.PreTerminate), values["step"], cmp.Or(values["status"], "started"))
		line = detail
	case detail != "":
		line += ": " + detail
	}
	if instance := values["instance"]; instance != "" {
		columns = instance + "  " + columns
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		*p.began = r.Time
	}
	elapsed := fmt.Sprintf("%6.1fs  ", r.Time.Sub(*p.began).Seconds())
	return printLines(p.out, text.Wrap(elapsed+text.Line(columns), line, strings.Repeat(" ", len(elapsed)+2), width(p.out)))
}
