package docs

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestNoLinkIsDead(t *testing.T) {
	for _, problem := range deadLinks(readTree(t)) {
		t.Error(problem)
	}
}

// pointer is how the source names a page. An alarm's description has the form "See HEADING in offramp's PAGE".
var pointer = regexp.MustCompile(`(?:See ([\w-]+) in offramp's )?\b(docs/[\w-]+\.md)(?:#([\w-]+))?`)

// missingFunction returns the function that a link of the form FILE.go:FUNCTION names, if the source doesn't declare it.
func missingFunction(l link, source string) string {
	_, function, namesOne := strings.Cut(l.text, ".go:")
	declaration := regexp.MustCompile(`(?m)^func (\([^)]*\) )?` + regexp.QuoteMeta(function) + `[(\[]`)
	if !namesOne || declaration.MatchString(source) {
		return ""
	}
	return function
}

// deadLinks follows the manual's links, and the source's pointers to the manual. It leaves the web alone.
func deadLinks(files tree) (problems []string) {
	m := readManual(files)
	follow := func(from, target, anchor string) {
		if _, exists := files[target]; !exists {
			problems = append(problems, fmt.Sprintf("%s points to %s, which does not exist", from, target))
		} else if p, isPage := m[target]; isPage && anchor != "" && !p.anchors[anchor] {
			problems = append(problems, fmt.Sprintf("%s points to %s#%s, which is no heading there", from, target, anchor))
		}
	}
	for from, content := range files.matching(".") {
		p, isPage := m[from]
		if !isPage {
			for _, match := range pointer.FindAllStringSubmatch(content, -1) {
				follow(from, match[2], cmp.Or(match[1], match[3]))
			}
		}
		for _, link := range p.links {
			switch u, err := url.Parse(link.target); {
			case err != nil:
				problems = append(problems, fmt.Sprintf("%s: %v", from, err))
			case u.IsAbs():
			case u.Path == "":
				follow(from, from, u.Fragment)
			default:
				follow(from, path.Join(path.Dir(from), u.Path), u.Fragment)
				if missing := missingFunction(link, files[path.Join(path.Dir(from), u.Path)]); missing != "" {
					problems = append(problems, fmt.Sprintf("%s names the function %s, which %s lacks", from, missing, u.Path))
				}
			}
		}
	}
	for name := range files.matching(`^docs/.*\.md$`) {
		if !slices.ContainsFunc(m["README.md"].links, func(l link) bool { return l.target == name }) {
			problems = append(problems, "README.md does not list "+name)
		}
	}
	return problems
}
