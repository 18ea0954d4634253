package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/text"
)

const watchEvery = 2 * time.Second

// watchStatus shows s, and each snapshot after it, until it is interrupted.
func watchStatus(cmd *cobra.Command, g *globals, bucket store.Store, s snapshot) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	var shown *snapshot
	for {
		var err error
		switch {
		case g.json():
			if !reflect.DeepEqual(shown, &s) {
				err = json.NewEncoder(out).Encode(s)
			}
		case isTerminal(out):
			err = redraw(out, s)
		default:
			err = printChanges(out, shown, s)
		}
		if err != nil {
			return err
		}
		shown = new(s)
		// An incident is the wrong time to give up over one failed call.
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(watchEvery):
			}
			if s, err = takeSnapshot(ctx, bucket); err == nil {
				break
			}
			if ctx.Err() == nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning: trying again:", text.Line(err.Error()))
			}
		}
	}
}

func redraw(out io.Writer, s snapshot) error {
	const clearScreen = "\x1b[H\x1b[J"
	lines := strings.Split(strings.Join(s.blocks(time.Now()), "\n\n"), "\n")
	if file, ok := out.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			lines = fitScreen(lines, width, height)
		}
	}
	_, err := fmt.Fprintln(out, clearScreen+strings.Join(lines, "\n"))
	return err
}

// fitScreen keeps the first lines, which are the oldest departures', from scrolling away.
func fitScreen(lines []string, width, height int) []string {
	room := height - 2 // for the notice and the cursor
	for i, line := range lines {
		if room -= 1 + max(0, utf8.RuneCountInString(line)-1)/width; room < 0 {
			return append(lines[:i:i], "... offramp status shows the rest.")
		}
	}
	return lines
}

func printChanges(out io.Writer, shown *snapshot, s snapshot) error {
	var before, changes []string
	if shown != nil {
		before = shown.blocks(time.Time{})
		for _, old := range shown.Departures {
			if !slices.ContainsFunc(s.Departures, func(d standing) bool { return d.Instance == old.Instance }) {
				changes = append(changes, text.Line(old.Instance)+" is no longer under way.")
			}
		}
		if len(shown.Holds) > 0 && len(s.Holds) == 0 {
			changes = append(changes, "No hold is in force.")
		}
	}
	changes = append(changes, slices.DeleteFunc(s.blocks(time.Time{}), func(block string) bool { return slices.Contains(before, block) })...)
	for _, change := range changes {
		if _, err := fmt.Fprintln(out, time.Now().UTC().Format(time.TimeOnly), change); err != nil {
			return err
		}
	}
	return nil
}
