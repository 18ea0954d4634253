package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
	"github.com/offramp/offramp/internal/store"
	"github.com/offramp/offramp/internal/text"
	"github.com/offramp/offramp/internal/timeline"
)

type reportOptions struct {
	since      lookback
	html, from string
	all        bool
}

func newReport(g *globals) *cobra.Command {
	o := reportOptions{since: lookback(day)}
	cmd := &cobra.Command{
		Use:   "report [INSTANCE|NODE]",
		Short: "Draw a departure, or the latest scale-in, as a timeline",
		Args:  cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			found, err := o.read(cmd, g, args)
			if err != nil {
				return err
			}
			t := o.timeline(found, args)
			if n := len(found.Plans); n > 0 && (len(t.Departures) == 0 || found.Plans[n-1].Planned.After(t.To)) {
				return o.showPlan(cmd.OutOrStdout(), g, found.Cluster, found.Plans[n-1])
			}
			if len(t.Departures) == 0 {
				where := cmp.Or(o.from, fmt.Sprintf("the last %s (see --since)", &o.since))
				return fmt.Errorf("there is no departure%s in %s", ofTarget(args), where)
			}
			return o.show(cmd.OutOrStdout(), g, t)
		},
	}
	cmd.Flags().Var(&o.since, "since", "how far back to look, such as 90m or 7d")
	cmd.Flags().StringVar(&o.html, "html", "", "also write the timeline to this HTML `file`")
	cmd.Flags().StringVar(&o.from, "from", "", "read a `file` of departures in place of the bucket, or - for standard input")
	cmd.Flags().BoolVar(&o.all, "all", false, "draw every departure within --since, such as all of a roll, and not only the latest scale-in")
	cmd.MarkFlagsMutuallyExclusive("since", "from")
	return cmd
}

// read returns the departures and plans that the arguments cover: those of the file, or else the history and those under way.
func (o reportOptions) read(cmd *cobra.Command, g *globals, args []string) (found departures, err error) {
	if o.from != "" {
		found, err = readDepartures(cmd.InOrStdin(), o.from)
		found.Plans = slices.DeleteFunc(found.Plans, func(p store.StoredPlan) bool {
			return !isAbout(report.Report{Instance: p.Instance, Node: p.Node}, args)
		})
	} else {
		found, err = o.stored(cmd, g, args)
	}
	found.Departures = slices.DeleteFunc(found.Departures, func(r report.Report) bool { return !isAbout(r, args) })
	return found, err
}

func (o reportOptions) timeline(found departures, args []string) timeline.Timeline {
	var now time.Time
	if o.from == "" {
		now = time.Now()
	}
	t := timeline.New(found.Departures, now)
	switch n := len(t.Departures); {
	case len(args) == 1 && n > 0:
		// An instance of a warm pool departs more than once, and a Node's name is used again.
		t = timeline.New([]report.Report{t.Departures[n-1].Report}, now)
	case o.from == "" && !o.all:
		t = t.Latest()
	}
	t.Cluster = found.Cluster
	return t
}

func (o reportOptions) show(w io.Writer, g *globals, t timeline.Timeline) error {
	if o.html != "" {
		if err := o.writePage(t); err != nil {
			return err
		}
	}
	if !g.json() {
		return t.WriteText(w, width(w))
	}
	out := departures{Cluster: t.Cluster}
	for _, d := range t.Departures {
		out.Departures = append(out.Departures, d.Report)
	}
	return printJSON(w, out)
}

func (o reportOptions) showPlan(w io.Writer, g *globals, cluster string, p store.StoredPlan) error {
	switch {
	case o.html != "":
		return fmt.Errorf("the departure of %s was only planned, so it has no timeline to draw: leave out --html", p.Instance)
	case g.json():
		return printJSON(w, departures{cluster, []report.Report{}, []store.StoredPlan{p}})
	}
	heading := "Only planned"
	if !p.Planned.IsZero() {
		heading += ", at " + moment(p.Planned, time.Now())
	}
	if cluster != "" {
		heading += ", in the cluster " + cluster
	}
	return printPlan(w, heading, p.Plan)
}

func (o reportOptions) stored(cmd *cobra.Command, g *globals, args []string) (departures, error) {
	d, bucket, err := g.records(cmd.Context())
	if err != nil {
		return departures{}, err
	}
	activity, err := bucket.Activity(cmd.Context())
	if err != nil {
		return departures{}, err
	}
	// The active records are read before the history, so that one that is archived meanwhile is not missed.
	active, err := bucket.Underway(cmd.Context(), record.KindTerminate)
	if err != nil {
		return departures{}, err
	}
	warnOfEach(cmd, active.Unreadable)
	past, err := readPast(cmd, d, bucket, o.since, args)
	underway := slices.DeleteFunc(active.Records, func(r record.Record) bool {
		return !isAbout(r.Report, args) || slices.ContainsFunc(past.records, func(p record.Record) bool {
			return p.Action.Instance == r.Action.Instance && p.Admitted.Equal(r.Admitted)
		})
	})
	if len(underway) > 0 && !activity.Working {
		warn(cmd.ErrOrStderr(), "no leader is running, so what is drawn of the departures under way is stale")
	}
	return departures{d.settings.ClusterName, reportsOf(append(past.records, underway...)), past.plans}, err
}

func readDepartures(stdin io.Reader, path string) (file departures, err error) {
	var data []byte
	if path == "-" {
		data, err = io.ReadAll(stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return file, err
	}
	if err := json.Unmarshal(text.UTF8(data), &file); err != nil {
		return file, fmt.Errorf(`%s is not JSON of the form {"departures": [...]}: %w`, path, err)
	}
	for i, r := range file.Departures {
		if r.Instance == "" || len(r.Steps) == 0 {
			return file, fmt.Errorf("departure %d in %s lacks its instance or its steps", i+1, path)
		}
	}
	return file, nil
}

func (o reportOptions) writePage(t timeline.Timeline) error {
	source, _ := os.Stat(o.from) // SameFile is false for a file that is missing
	if target, _ := os.Stat(o.html); os.SameFile(source, target) {
		return fmt.Errorf("--html would overwrite %s, which --from reads", o.from)
	}
	var page bytes.Buffer
	if err := t.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(o.html, page.Bytes(), 0o644) //nolint:gosec // the page is made to be shared
}
