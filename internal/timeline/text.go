package timeline

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/text"
)

// A track is as wide as the other columns allow, within the first two limits. The other columns take about besideTrack.
const narrowestTrack, widestTrack, besideTrack = 10, 30, 60

// marks has the letter of each step. Where steps share a column, the later in this list shows.
var marks = []struct {
	step   report.Name
	letter rune
}{
	{waitBar, 'w'}, {holdBar, 'h'}, {report.Cordon, 'c'}, {report.Balancers, 'b'}, {report.PreDrain, 'g'}, {report.PreTerminate, 't'},
	{report.Volumes, 'v'}, {report.Drain, 'd'}, {report.Purge, 'p'},
}

// WriteText draws one departure with a row for each step, or several with a row for each. A width of 0 is no limit.
func (t Timeline) WriteText(w io.Writer, width int) error {
	columns := widestTrack
	if width > 0 {
		columns = min(widestTrack, max(narrowestTrack, width-besideTrack))
	}
	heading := []string{t.Title(), t.Summary()}
	var rows [][]string
	var notes []string
	if len(t.Departures) == 1 {
		heading = slices.Insert(heading, 1, t.Departures[0].whereabouts())
		rows, notes = t.stepRows(t.Departures[0], columns)
	} else {
		rows, notes = t.departureRows(columns)
	}
	var lines []string
	for _, line := range heading {
		lines = append(lines, text.Wrap("", line, "", width)...)
	}
	lines = append(append(lines, ""), text.Table(rows, width, 1)...)
	if len(notes) > 0 {
		lines = append(lines, "")
	}
	for _, note := range notes {
		lines = append(lines, text.Wrap("", note, "  ", width)...)
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}

func (t Timeline) stepRows(d Departure, columns int) (rows [][]string, notes []string) {
	rows = [][]string{{"STEP", t.scale(columns), "TOOK", "STATUS", "REASON"}}
	for _, bar := range d.Bars {
		track := newTrack(columns)
		t.draw(track, bar, '█')
		rows = append(rows, []string{string(bar.Name), string(track), bar.Took(), string(bar.Status), bar.Reason})
		notes = append(notes, bar.Notes()...)
	}
	for _, warning := range d.Warnings {
		notes = append(notes, "Warning: "+warning)
	}
	return rows, notes
}

func (t Timeline) departureRows(columns int) (rows [][]string, notes []string) {
	rows = [][]string{{"INSTANCE", t.scale(columns), "TOOK", "RESULT", "TROUBLE"}}
	for _, d := range t.Departures {
		track := newTrack(columns)
		for _, mark := range marks {
			for _, bar := range d.Bars {
				if bar.Name == mark.step {
					t.draw(track, bar, mark.letter)
				}
			}
		}
		rows = append(rows, []string{d.Instance, string(track), d.Took(), d.State(), cmp.Or(d.Incident(), "-")})
	}
	var legend []string
	for _, mark := range marks {
		if t.has(mark.step) {
			legend = append(legend, fmt.Sprintf("%c %s", mark.letter, mark.step))
		}
	}
	return rows, []string{strings.Join(legend, ", ")}
}

func (t Timeline) scale(columns int) string { return fmt.Sprintf("0%*s", columns-1, t.Took()) }

func newTrack(columns int) []rune { return slices.Repeat([]rune{'·'}, columns) }

func (t Timeline) draw(track []rune, bar Bar, letter rune) {
	if !bar.Drawn() {
		return
	}
	columns := float64(len(track))
	for i := int(t.place(bar.From) * columns); i <= int(t.place(bar.To)*columns); i++ {
		track[min(i, len(track)-1)] = letter
	}
}

// Drawn reports whether the step has done any work to show.
func (b Bar) Drawn() bool { return !b.From.IsZero() && b.Status != report.Skipped }
