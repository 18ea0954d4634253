// Package text makes text from outside safe to print, and lays it out.
package text

import (
	"fmt"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// UTF8 drops a byte order mark, and converts the UTF-16 that Windows tools write.
func UTF8(data []byte) []byte {
	converted, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	if err != nil {
		return data // whoever parses it will say what is wrong
	}
	return converted
}

// Line makes s safe to print as one line of a terminal.
func Line(s string) string {
	return strings.Map(func(r rune) rune {
		if controls(r) {
			return ' '
		}
		return r
	}, s)
}

// JSON makes encoded JSON safe to print, and keeps its meaning. The encoder has escaped only the controls of ASCII.
func JSON(encoded []byte) string {
	var safe strings.Builder
	for _, r := range string(encoded) {
		if r > '~' && controls(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// controls reports whether a terminal would act on r, and not show it.
func controls(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}
