package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/offramp/offramp/internal/text"
)

// format is the value of --output.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "text|json" }

func (f *format) Set(value string) error {
	if value = strings.ToLower(strings.TrimSpace(value)); value != "text" && value != "json" {
		return fmt.Errorf("%q is neither text nor json", value)
	}
	*f = format(value)
	return nil
}

func (g *globals) json() bool { return g.output == "json" }

func printJSON[T any](w io.Writer, value T) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Fprintln(w, text.JSON(encoded))
	}
	return err
}

// width returns the terminal's width. Other output is wrapped only if COLUMNS is set, so that grep finds whole lines.
func width(w io.Writer) int {
	if columns, _ := screenSize(w); columns > 0 {
		return columns
	}
	columns, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return max(columns, 0)
}

// screenSize is zero for what is not a terminal.
func screenSize(w io.Writer) (columns, rows int) {
	if file, ok := w.(*os.File); ok {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil {
			return columns, rows
		}
	}
	return 0, 0
}

func printLines(w io.Writer, lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}

// printText wraps a paragraph, which may have text from outside.
func printText(w io.Writer, paragraph string) error {
	return printLines(w, text.Wrap("", paragraph, "", width(w)))
}

// printTable aligns rows, whose cells may be text from outside. It leaves out the optional columns if there is no room for them.
func printTable(w io.Writer, rows [][]string, optional ...int) error {
	return printLines(w, text.Table(rows, width(w), optional...))
}

// printSection prints an empty line and a table, unless the table has only its header.
func printSection(w io.Writer, rows [][]string, optional ...int) error {
	if len(rows) < 2 {
		return nil
	}
	fmt.Fprintln(w)
	return printTable(w, rows, optional...)
}

// printWarnings prints each warning after an empty line.
func printWarnings(w io.Writer, warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(w)
		warn(w, warning)
	}
}

func warn(w io.Writer, message string) {
	const label = "Warning:"
	lines := text.Wrap(label+" ", message, "  ", width(w))
	lines[0] = strings.Replace(lines[0], label, paint(w, yellow, label), 1)
	_ = printLines(w, lines)
}

// commandLines puts a command after the words that introduce it, or below them if it doesn't fit.
// The command is never broken, so that it can be copied.
func commandLines(prefix, words, command, indent string, width int) []string {
	if whole := text.Wrap(prefix, words+" "+command, indent, width); len(whole) == 1 {
		return whole
	}
	return append(text.Wrap(prefix, words, indent, width), indent+text.Line(command))
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

// shellWord quotes s for a command that the user is to run.
func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// moment writes a time, and how far it is from now. With a zero now it has no countdown, and so never changes.
func moment(t, now time.Time) string {
	left := t.Sub(now)
	at := t.UTC().Format(time.DateTime) + " UTC"
	if left.Abs() < 12*time.Hour {
		at = t.UTC().Format(time.TimeOnly) + " UTC"
	}
	switch {
	case now.IsZero():
		return at
	case left > 0:
		return fmt.Sprintf("%s (in %s)", at, roughly(left))
	}
	return fmt.Sprintf("%s (%s ago)", at, roughly(-left))
}

// roughly leaves out the seconds of what is over an hour.
func roughly(d time.Duration) string {
	if d > time.Hour {
		d = d.Round(time.Minute)
	}
	return text.Duration(d)
}

type color string

const (
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// paint colours s if w is a terminal whose user has not asked for no colour.
func paint(w io.Writer, c color, s string) string {
	if !isTerminal(w) || os.Getenv("NO_COLOR") != "" {
		return s
	}
	return "\x1b[" + string(c) + "m" + s + "\x1b[0m"
}
