package text

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	gap = "  "
	// narrowestColumn is the least room in which a table's last column is wrapped. With less, it goes below its row.
	narrowestColumn = 16
)

// Wrap makes s safe as Line does, and breaks it at spaces into lines of at most width characters. The first starts
// with prefix, and the others with indent. A word is never broken, so that it can be copied. A width of 0 is no limit.
func Wrap(prefix, s, indent string, width int) (lines []string) {
	s = Line(s)
	if width <= 0 || length(prefix+s) <= width {
		return []string{strings.TrimRight(prefix+s, " ")}
	}
	line, space := prefix, ""
	for word := range strings.FieldsSeq(s) {
		if length(line+space+word) > width && (space != "" || length(prefix) > length(indent)) {
			lines = append(lines, strings.TrimRight(line, " "))
			line = indent
			space = ""
		}
		line += space + word
		space = " "
	}
	return append(lines, line)
}

// Table aligns rows of equal length, whose cells it makes safe as Line does. To fit the width it leaves out
// the optional columns, in the order given, and then wraps the last one. A width of 0 is no limit.
func Table(rows [][]string, width int, optional ...int) (lines []string) {
	if len(rows) == 0 {
		return nil
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], length(cell))
		}
	}
	last := len(widths) - 1
	var dropped []int
	lead := func(row []string) (cells string) {
		for i, cell := range row[:last] {
			if !slices.Contains(dropped, i) {
				cells += Line(cell) + strings.Repeat(" ", widths[i]-length(cell)) + gap
			}
		}
		return cells
	}
	fits := func() bool { return width <= 0 || length(lead(rows[0]))+min(widths[last], narrowestColumn) <= width }
	for len(dropped) < len(optional) && !fits() {
		dropped = optional[:len(dropped)+1]
	}
	indent := gap + gap
	if fits() {
		indent = strings.Repeat(" ", length(lead(rows[0])))
	}
	for _, row := range rows {
		lines = append(lines, Wrap(lead(row), row[last], indent, width)...)
	}
	return lines
}

func length(s string) int { return utf8.RuneCountInString(s) }

// Duration writes d to the second, and leaves out the zeros at its end: 2h, 1h30m, 45s.
func Duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Second).String())
}
