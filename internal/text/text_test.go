package text_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offramp/offramp/internal/text"
)

func TestUTF8ReadsWhatWindowsWrites(t *testing.T) {
	for _, data := range []string{"aé", "\xef\xbb\xbfaé", "\xff\xfea\x00\xe9\x00", "\xfe\xff\x00a\x00\xe9"} {
		assert.Equal(t, "aé", string(text.UTF8([]byte(data))), "%q", data)
	}
}

func TestLineLeavesNothingThatSteersATerminal(t *testing.T) {
	assert.Equal(t, "a  b [2Jc d e f é", text.Line("a\r\nb\x1b[2Jc\u009bd\u202ee\u2028f é"))
}
