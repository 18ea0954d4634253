// Package text tames text from outside.
package text

import (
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
		if unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			return ' '
		}
		return r
	}, s)
}
