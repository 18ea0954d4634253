package docs

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheManualHasTheNamesOfTheSource(t *testing.T) {
	for _, problem := range wrongNames(t, readTree(t)) {
		t.Error(problem)
	}
}

// wrongNames finds the names that the manual omits, and those that only the manual has.
func wrongNames(t *testing.T, files tree) (problems []string) {
	m, names := readManual(files), namesIn(t, files)
	for _, n := range names {
		if !m.has(n) {
			problems = append(problems, fmt.Sprintf("%s omits the %s %s", cmp.Or(n.page, "the manual"), n.what, strings.TrimSpace(n.command+" "+n.text)))
		}
	}
	for path, p := range m {
		for _, s := range p.code {
			for _, used := range ownNamesIn(s.text) {
				if !slices.ContainsFunc(names, func(n name) bool { return n.text == used }) {
					problems = append(problems, fmt.Sprintf("%s has %s, which the source lacks", path, used))
				}
			}
		}
	}
	slices.Sort(problems)
	return slices.Compact(problems)
}

// has reports whether the name stands as code on its page. A subcommand's flag has to be under its heading, or follow its name.
func (m manual) has(n name) bool {
	word, command := wholeWord(n.text), wholeWord(n.command)
	for path, p := range m {
		if (n.page == "" || n.page == path) && slices.ContainsFunc(p.code, func(s snippet) bool {
			return strings.Contains(s.text, n.text) && word.MatchString(s.text) && (n.command == "" || command.MatchString(s.headings+" "+s.text))
		}) {
			return true
		}
	}
	return false
}

// wholeWord matches the text where it is not part of a longer name. One that starts with a dot or ends in a slash or a hyphen is such a part.
func wholeWord(text string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(text)
	if !strings.HasPrefix(text, ".") {
		pattern = `(^|[^\w/-])` + pattern
	}
	if !strings.HasSuffix(text, "/") && !strings.HasSuffix(text, "-") {
		pattern += `($|[^\w-])`
	}
	return regexp.MustCompile(pattern)
}

var (
	commandLine = regexp.MustCompile(`(?:^\s*|[|&] |bin/)offramp [^|&#]*`)
	flagInLine  = regexp.MustCompile(` (--[a-z-]+)`)
	ownKey      = regexp.MustCompile(`(?:^\s*|["'])(offramp/[a-z-]+)`)
)

// ownNamesIn returns the flags that a snippet gives to offramp, and its keys that start with offramp/.
func ownNamesIn(code string) (used []string) {
	matches := ownKey.FindAllStringSubmatch(code, -1)
	for _, line := range commandLine.FindAllString(code, -1) {
		matches = append(matches, flagInLine.FindAllStringSubmatch(line, -1)...)
	}
	for _, match := range matches {
		if match[1] != "--help" && match[1] != "--version" { // cobra's own
			used = append(used, match[1])
		}
	}
	return used
}
