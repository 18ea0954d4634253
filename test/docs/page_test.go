package docs

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// page is a file of Markdown, as GitHub renders it.
type page struct {
	anchors map[string]bool
	links   []link
	code    []snippet
}

// link is a link or a picture.
type link struct{ text, target string }

// snippet is a span of code, or a line of a block of code.
type snippet struct {
	text string
	// headings are those that it stands under, outermost first.
	headings string
}

// manual has the pages by path.
type manual map[string]page

func readManual(files tree) manual {
	m := manual{}
	for path, content := range files.matching(`^(README|CONTRIBUTING|(docs|terraform|kustomize)/.*)\.md$`) {
		m[path] = parsePage([]byte(content))
	}
	return m
}

func parsePage(source []byte) page {
	p := page{anchors: map[string]bool{}}
	var headings [6]string
	addCode := func(code string) { p.code = append(p.code, snippet{code, strings.Join(headings[:], " ")}) }
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := node.(type) {
		case *ast.Heading:
			clear(headings[n.Level-1:])
			headings[n.Level-1] = plainText(n, source)
			p.addAnchor(headings[n.Level-1])
		case *ast.Link:
			p.links = append(p.links, link{plainText(n, source), string(n.Destination)})
		case *ast.Image:
			p.links = append(p.links, link{plainText(n, source), string(n.Destination)})
		case *ast.CodeSpan:
			addCode(plainText(n, source))
		case *ast.FencedCodeBlock:
			for line := range strings.Lines(string(n.Lines().Value(source))) {
				addCode(line)
			}
		}
		return ast.WalkContinue, nil
	})
	return p
}

func plainText(node ast.Node, source []byte) (plain string) {
	if t, ok := node.(*ast.Text); ok {
		return string(t.Value(source))
	}
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		plain += plainText(child, source)
	}
	return plain
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)

// addAnchor follows GitHub, which numbers a heading that is repeated.
func (p page) addAnchor(heading string) {
	base := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := base
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", base, n)
	}
	p.anchors[anchor] = true
}
