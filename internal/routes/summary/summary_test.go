package summary_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offramp/offramp/internal/routes/summary"
)

const line = `{"version":"v1.2.3","removed":7,"remaining":1,` +
	`"ipv4":{"found":6,"removed":5,"remaining":1},"ipv6":{"found":2,"removed":2,"remaining":0},` +
	`"spared_defaults":["0.0.0.0/0 table main"],"bird":"paused","elapsed_ms":12,` +
	`"warnings":["careful"],"error":"1 route remains"}` + "\n"

func TestASummaryIsFoundAmongOtherOutputAndPrintsAsItWasRead(t *testing.T) {
	got, err := summary.Parse("route-purge: OK\n" + line + "cleaned up\n")

	require.NoError(t, err)
	assert.Equal(t, 7, got.Removed)
	assert.Equal(t, 1, got.Remaining)
	assert.Equal(t, summary.BirdPaused, got.Bird)
	assert.Equal(t, line, got.Line()) //nolint:testifylint // Parse depends on the order of the fields, which JSONEq ignores
}

func TestOutputWithNoWholeSummaryIsAnError(t *testing.T) {
	_, err := summary.Parse("sh: curl: not found\n{}\n")
	require.ErrorContains(t, err, "no summary")

	_, err = summary.Parse(line[:40])
	require.ErrorContains(t, err, "unexpected end")
}

func TestALineFitsInWhatSSMKeeps(t *testing.T) {
	for _, unit := range []string{"a", `"`, "\x00", "\n", "<", "\xff", "\u2028", "é"} {
		text := strings.Repeat(unit, 5000)
		list := slices.Repeat([]string{text}, 100)

		printed := summary.Summary{Version: text, Error: text, Warnings: list, SparedDefaults: list}.Line()

		assert.Less(t, len(printed), 12_000, "%q", unit)
		assert.Equal(t, 1, strings.Count(printed, "\n"), "%q", unit)
		got, err := summary.Parse(printed)
		require.NoError(t, err)
		assert.Equal(t, "and 92 more", got.Warnings[len(got.Warnings)-1])
	}
}
