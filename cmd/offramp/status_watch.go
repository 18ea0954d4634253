package main

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/retry"
	"github.com/offramp/offramp/internal/text"
)

const watchEvery = 2 * time.Second

// watchStatus shows the snapshots, and those after them, until it is interrupted.
func watchStatus(cmd *cobra.Command, g *globals, readers []*statusReader, view statusView, snapshots []snapshot) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	var shown []snapshot
	for ctx.Err() == nil {
		var err error
		switch {
		case g.json():
			err = printIfChanged(out, shown, snapshots)
		case isTerminal(out):
			err = redraw(out, view, snapshots)
		default:
			err = printChanges(out, view, shown, snapshots)
		}
		if err != nil {
			return err
		}
		shown = snapshots
		if retry.Sleep(ctx, watchEvery) {
			// A failed read does not end the watch. The snapshot shows the error.
			snapshots, _ = readStatus(ctx, readers)
		}
	}
	return nil
}

func printIfChanged(out io.Writer, shown, snapshots []snapshot) error {
	if reflect.DeepEqual(shown, snapshots) {
		return nil
	}
	encoded, err := json.Marshal(clusters(snapshots))
	if err == nil {
		_, err = fmt.Fprintln(out, text.JSON(encoded))
	}
	return err
}

func redraw(out io.Writer, view statusView, snapshots []snapshot) error {
	const clearScreen = "\x1b[H\x1b[J"
	columns, rows := screenSize(out)
	view.now = time.Now()
	view.width = columns
	lines := view.lines(snapshots)
	if columns > 0 {
		lines = fitScreen(lines, columns, rows)
	}
	_, err := fmt.Fprintln(out, clearScreen+strings.Join(lines, "\n"))
	return err
}

// fitScreen keeps the first lines from scrolling away.
func fitScreen(lines []string, width, height int) []string {
	room := height - 2 // for the notice and the cursor
	for i, line := range lines {
		room -= 1 + max(0, utf8.RuneCountInString(line)-1)/width
		if room < 0 {
			return append(lines[:i:i], "... offramp status shows the rest.")
		}
	}
	return lines
}

// printChanges writes the paragraphs that are new. shown is empty, or has the snapshots before these.
func printChanges(out io.Writer, view statusView, shown, snapshots []snapshot) error {
	for i, s := range snapshots {
		var before, changes []string
		if len(shown) > 0 {
			before = view.blocks(shown[i])
			for _, old := range shown[i].Departures {
				if !slices.ContainsFunc(s.Departures, func(d standing) bool { return d.Instance == old.Instance }) {
					changes = append(changes, text.Line(old.Instance)+" is no longer under way.")
				}
			}
		}
		prefix := time.Now().UTC().Format(time.TimeOnly)
		if len(snapshots) > 1 {
			prefix += " " + text.Line(s.Stack)
		}
		added := slices.DeleteFunc(view.blocks(s), func(block string) bool { return slices.Contains(before, block) })
		for _, change := range append(changes, added...) {
			if _, err := fmt.Fprintln(out, prefix, change); err != nil {
				return err
			}
		}
	}
	return nil
}
