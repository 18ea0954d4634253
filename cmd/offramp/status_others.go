package main

import (
	"cmp"
	"time"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/notice"
	"github.com/offramp/offramp/internal/record"
	"github.com/offramp/offramp/internal/report"
)

// heldLaunch is a new instance that the launch hook holds.
type heldLaunch struct {
	Instance string    `json:"instance"`
	Group    string    `json:"group"`
	Reason   string    `json:"reason,omitempty"`
	Deadline time.Time `json:"deadline"`
}

// noticed is an instance for which AWS has given notice.
type noticed struct {
	Instance string `json:"instance"`
	Reason   string `json:"reason,omitempty"`
	State    string `json:"state"`
}

// addOther adds the record of a launch or of a notice.
func (s *snapshot) addOther(r record.Record, settings config.Settings) {
	if r.Launch != nil {
		s.Launches = append(s.Launches, heldLaunch{r.Action.Instance, r.Action.Group, r.Launch.Reason, r.Launch.Deadline})
		return
	}
	e, now := r.Notices, time.Now()
	if e.Idle(settings, now) {
		return
	}
	_, reason := e.Wanted(settings, now)
	state := "waits"
	switch {
	case e.Replacement == notice.Begun, e.Replacement == notice.Done:
		state = "is being replaced"
	case e.Cordon == notice.Done:
		state = "is cordoned"
	}
	s.Notices = append(s.Notices, noticed{r.Action.Instance, reason, state})
}

// others tells of the launches and notices.
func (v statusView) others(s snapshot) paragraph {
	p := paragraph{width: v.width}
	list := func(title string, lines []string) {
		if len(lines) > 0 {
			p.add(0, title)
		}
		for i, line := range lines {
			if i == mostPods && v.brief() {
				p.add(1, "and "+report.Count(len(lines)-i, "other"))
				break
			}
			p.add(1, line)
		}
	}
	var launches, notices []string
	for _, l := range s.Launches {
		launches = append(launches, l.Instance+", until "+moment(l.Deadline, v.now)+" at most: "+cmp.Or(l.Reason, "its Node is being checked"))
	}
	for _, n := range s.Notices {
		notices = append(notices, n.Instance+" "+n.State+", for "+cmp.Or(n.Reason, "a notice that has passed"))
	}
	list("New instances that the launch hook holds:", launches)
	list("Instances for which AWS has given notice:", notices)
	return p
}
