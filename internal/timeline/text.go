package timeline

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

// columns is the width of a track.
const columns = 30

// marks has the letter of each step. Where steps share a column, the later in this list shows.
var marks = []struct {
	step   report.Name
	letter rune
}{{report.Cordon, 'c'}, {report.Balancers, 'b'}, {report.Volumes, 'v'}, {report.Drain, 'd'}, {report.Purge, 'p'}}

// WriteText draws one departure with a row for each step, or several with a row for each.
func (t Timeline) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i := range cells {
			cells[i] = text.Line(cells[i])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row(t.Title())
	row(t.Summary())
	row()
	if len(t.Departures) == 1 {
		t.writeSteps(row, t.Departures[0])
	} else {
		t.writeDepartures(row)
	}
	return table.Flush()
}

func (t Timeline) writeSteps(row func(...string), d Departure) {
	var notes []string
	row("STEP", t.scale(), "TOOK", "STATUS", "REASON")
	for _, bar := range d.Bars {
		track := newTrack()
		t.draw(track, bar, '█')
		row(string(bar.Name), string(track), bar.Took(), string(bar.Status), bar.Reason)
		notes = append(notes, bar.Notes()...)
	}
	for _, warning := range d.Warnings {
		notes = append(notes, "Warning: "+warning)
	}
	if len(notes) > 0 {
		row()
	}
	for _, note := range notes {
		row(note)
	}
}

func (t Timeline) writeDepartures(row func(...string)) {
	row("INSTANCE", t.scale(), "TOOK", "RESULT", "TROUBLE")
	for _, d := range t.Departures {
		track := newTrack()
		for _, mark := range marks {
			for _, bar := range d.Bars {
				if bar.Name == mark.step {
					t.draw(track, bar, mark.letter)
				}
			}
		}
		row(d.Instance, string(track), d.Took(), d.State(), cmp.Or(d.Trouble(), "-"))
	}
	var legend []string
	for _, mark := range marks {
		legend = append(legend, fmt.Sprintf("%c %s", mark.letter, mark.step))
	}
	row()
	row(strings.Join(legend, ", "))
}

func (t Timeline) scale() string { return fmt.Sprintf("0%*s", columns-1, t.Took()) }

func newTrack() []rune { return slices.Repeat([]rune{'·'}, columns) }

func (t Timeline) draw(track []rune, bar Bar, letter rune) {
	if !bar.Drawn() {
		return
	}
	for i := int(t.place(bar.From) * columns); i <= int(t.place(bar.To)*columns); i++ {
		track[min(i, columns-1)] = letter
	}
}

// Drawn reports whether the step has done any work to show.
func (b Bar) Drawn() bool { return !b.From.IsZero() && b.Status != report.Skipped }
