package notify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/text"
)

const (
	// A Slack message has a section for each cause, up to mostSections, and names up to mostLines items in each.
	mostSections, mostLines = 10, 5
	// longestSection is Slack's limit.
	longestSection = 3000
)

// slackEscaper disarms what Slack would take for a mention or a link. The space of no width
// after an @ is for the services that imitate Slack, and find mentions in plain text too.
var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "`", "'")

type slackMessage struct {
	// Text is what a phone shows.
	Text     string       `json:"text"`
	Markdown bool         `json:"mrkdwn"`
	Blocks   []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
	// Emoji, if false, leaves :this: as it is.
	Emoji *bool `json:"emoji,omitempty"`
}

// forSlack lays a message out. All that comes from outside is in plain text, where Slack sees no markup.
func forSlack(m Message) slackMessage {
	headline := plain(m.Cluster + ": " + m.Summary)
	blocks := []slackBlock{headline}
	shown := 0
	groups := byCause(m.notes)
	for _, group := range groups[:min(len(groups), mostSections)] {
		blocks = append(blocks, plain(describe(group)...))
		shown += len(group)
	}
	if rest := len(m.notes) - shown; rest > 0 {
		blocks = append(blocks, plain(fmt.Sprintf("And %d more, with other causes.", rest)))
	}
	if m.Advice != "" {
		blocks = append(blocks, plain(m.Advice))
	}
	command := purpose(m.Command) + " `" + slackEscaper.Replace(m.Command) + "`"
	blocks = append(blocks, slackBlock{"section", slackText{Type: "mrkdwn", Text: command}})
	return slackMessage{Text: headline.Text.Text, Blocks: blocks}
}

// byCause groups the notes that have the same PDB or, without one, the same cause.
func byCause(notes []*note) (groups [][]*note) {
	index := map[string]int{}
	for _, n := range notes {
		cause := cmp.Or(n.PDB, n.Cause)
		if _, ok := index[cause]; !ok {
			index[cause] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[cause]] = append(groups[index[cause]], n)
	}
	return groups
}

func describe(group []*note) (lines []string) {
	first := group[0]
	if first.Cause != "" {
		lines = append(lines, strings.TrimSpace(first.Pod+" "+first.Cause))
	}
	if first.PDB != "" && !strings.Contains(first.Cause, first.PDB) {
		lines = append(lines, "PDB: "+first.PDB)
	}
	for _, n := range group[:min(len(group), mostLines)] {
		line := "• " + n.location()
		if n.Pod != "" {
			line = "• " + n.Pod + " on " + n.location()
		}
		if n.Action != "" {
			line += ", to be " + n.Action.Done() + " at " + clock(n.Deadline)
		}
		if n.Result != "" {
			line += ": " + string(n.Result)
		}
		lines = append(lines, line)
	}
	if rest := len(group) - mostLines; rest > 0 {
		lines = append(lines, fmt.Sprintf("• and %d more", rest))
	}
	return lines
}

func purpose(command string) string {
	switch strings.Fields(command)[1] {
	case "hold":
		return "To stop the clock:"
	case "release":
		return "To let it go on:"
	}
	return "To see more:"
}

// plain returns a section of lines that are shown as they are. The longest are cut until all fit.
func plain(lines ...string) slackBlock {
	lines = slices.Clone(lines)
	for most := longestSection; ; most = most * 3 / 4 {
		for i, line := range lines {
			lines[i] = clip(text.Line(line), most)
		}
		if escaped := slackEscaper.Replace(strings.Join(lines, "\n")); len(escaped) <= longestSection {
			return slackBlock{"section", slackText{Type: "plain_text", Text: escaped, Emoji: new(false)}}
		}
	}
}
