package timeline

import (
	_ "embed"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

//go:embed page.css
var style string

// page is HTML in the making. It does not use html/template, which looks methods up by name. That makes
// the linker keep every exported method of the AWS SDK and of client-go, and doubles the size of the command.
type page struct{ strings.Builder }

// markup is HTML that this package has written. Outside text is a string, and can't be passed as markup by mistake.
type markup string

// add writes the markup, with each %s replaced by a value as text. An attribute that holds a value must be in quotes.
func (p *page) add(m markup, values ...string) {
	for i, part := range strings.Split(string(m), "%s") {
		if i > 0 {
			p.WriteString(html.EscapeString(text.Line(values[i-1])))
		}
		p.WriteString(part)
	}
}

// WriteHTML writes a page that needs no script and no other file.
func (t Timeline) WriteHTML(w io.Writer) error {
	var p page
	p.add(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>%s · offramp</title>
`, t.Title())
	p.WriteString("<style>\n" + style + "</style>\n")
	p.add("<h1>%s</h1>\n<p class=\"dim\">%s</p>\n<header>\n", t.Title(), t.Summary())
	if len(t.Departures) > 1 {
		t.addLegend(&p)
	}
	p.add(`<div class="row"><span></span><span class="track axis">`)
	for _, tick := range t.ticks() {
		p.add(`<span style="left:%s">%s</span>`, tick.left, tick.label)
	}
	p.add("</span></div>\n</header>\n")
	for _, d := range t.Departures {
		t.addDeparture(&p, d)
	}
	p.add("</html>\n")
	_, err := io.WriteString(w, p.String())
	return err
}

func (t Timeline) addLegend(p *page) {
	p.add(`<p class="legend dim"><span><i></i>cordon, complete</span> `)
	names := []report.Name{report.PreDrain, report.Drain, report.Volumes, report.Balancers, report.PreTerminate, report.Purge, waitBar, holdBar}
	for _, name := range names {
		if t.has(name) {
			p.add(`<span><i data-step="%s"></i>%s</span> `, string(name), string(name))
		}
	}
	p.add("<span><i data-status=\"failed\"></i>failed or timed out</span></p>\n")
}

// has reports whether the step is drawn for any departure.
func (t Timeline) has(name report.Name) bool {
	return slices.ContainsFunc(t.Departures, func(d Departure) bool {
		return slices.ContainsFunc(d.Bars, func(b Bar) bool { return b.Name == name && b.Drawn() })
	})
}

func (t Timeline) addDeparture(p *page, d Departure) {
	if len(t.Departures) == 1 {
		p.add("<details open>\n")
	} else {
		p.add("<details>\n")
	}
	p.add(`<summary class="row"><b>%s</b><span class="track">`, d.Instance)
	for _, bar := range d.Bars {
		t.addBar(p, bar)
	}
	p.add(`</span><span class="took">%s</span><span>%s`, d.Took(), d.State())
	if trouble := d.Incident(); trouble != "" {
		p.add(` <span class="bad">%s</span>`, trouble)
	}
	p.add("</span></summary>\n<p class=\"dim\">%s</p>\n", d.whereabouts())
	for _, bar := range d.Bars {
		t.addStep(p, bar)
	}
	for _, warning := range d.Warnings {
		p.add("<p class=\"bad\">Warning: %s</p>\n", warning)
	}
	p.add("</details>\n")
}

func (t Timeline) addStep(p *page, bar Bar) {
	p.add(`<div class="row step"><span>%s</span><span class="track">`, string(bar.Name))
	t.addBar(p, bar)
	p.add(`</span><span class="took">%s</span>`, bar.Took())
	if bar.Status.Bad() {
		p.add(`<span class="bad">%s</span>`, bar.State())
	} else {
		p.add(`<span>%s</span>`, bar.State())
	}
	for _, note := range bar.Notes() {
		p.add("\n<p class=\"notes\">%s</p>", note)
	}
	p.add("</div>\n")
}

func (t Timeline) addBar(p *page, b Bar) {
	if b.Drawn() {
		p.add(`<i data-step="%s" data-status="%s" style="left:min(%s,100% - 3px);width:%s" title="%s: %s"></i>`,
			string(b.Name), string(b.Status), percent(t.place(b.From)), percent(t.place(b.To)-t.place(b.From)), string(b.Name), b.Took())
	}
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

type tick struct{ left, label string }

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
		ticks = append(ticks, tick{percent(t.place(t.From.Add(i * every))), text.Duration(i * every)})
	}
	return ticks
}
