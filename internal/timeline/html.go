package timeline

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/text"
)

//go:embed page.html
var source string

// WriteHTML writes a page that needs no script and no other file.
func (t Timeline) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"line":  text.Line,
		"left":  func(b Bar) string { return percent(t.place(b.From)) },
		"width": func(b Bar) string { return percent(t.place(b.To) - t.place(b.From)) },
	}).Parse(source)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		Timeline
		Ticks []tick
	}{t, t.ticks()})
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

type tick struct{ Left, Label string }

// ticks marks the axis at the smallest round interval that leaves the labels room.
func (t Timeline) ticks() (ticks []tick) {
	const most = 7
	length := t.To.Sub(t.From)
	every := (length / most).Truncate(time.Hour) + time.Hour
	for _, seconds := range []time.Duration{1800, 900, 600, 300, 120, 60, 30, 15, 10, 5, 2, 1} {
		if length <= most*seconds*time.Second {
			every = seconds * time.Second
		}
	}
	for i := range length/every + 1 {
		label := strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace((i * every).String())
		ticks = append(ticks, tick{percent(t.place(t.From.Add(i * every))), label})
	}
	return ticks
}
