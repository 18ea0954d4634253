package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxTimeout is the longest that any hook lasts.
const maxTimeout = 48 * time.Hour

var (
	durationPart = regexp.MustCompile(`(\d+(?:\.\d+)?|\.\d+) *([a-z]+)(?:,| |and)*`)
	units        = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
	}
)

// ParseDuration reads a duration as Go writes it or as people do: 1h30m, "2 hours" or "1 day, 6 hours".
func ParseDuration(value string) (time.Duration, error) {
	words := strings.Join(strings.Fields(strings.ToLower(value)), " ")
	if d, err := time.ParseDuration(words); err == nil && d >= 0 {
		return d, nil
	}
	var total float64
	rest := durationPart.ReplaceAllStringFunc(words, func(part string) string {
		match := durationPart.FindStringSubmatch(part)
		count, err := strconv.ParseFloat(match[1], 64)
		if err != nil || units[match[2]] == 0 {
			return part
		}
		total += count * float64(units[match[2]])
		return ""
	})
	if rest != "" || words == "" || total >= 1<<63 {
		return 0, fmt.Errorf("%.60q is not a duration, such as 90s, 15m or 2 hours", value)
	}
	return time.Duration(total), nil
}

// ParseTimeout reads a timeout.
func ParseTimeout(value string) (time.Duration, error) {
	d, err := ParseDuration(value)
	if err != nil || d < time.Second || d > maxTimeout {
		return 0, fmt.Errorf("%.60q is not a duration from 1s to 48h, such as 90s or 15m", value)
	}
	return d, nil
}

func parseRate(value string) (float64, error) {
	if rate, err := strconv.ParseFloat(value, 64); err == nil && rate >= 0.1 && rate <= 1000 {
		return rate, nil
	}
	return 0, fmt.Errorf("%q is not from 0.1 to 1000 calls a second", value)
}

func parseLimit(value string) (Limit, error) {
	if n, err := strconv.Atoi(strings.TrimSpace(value)); err == nil && n >= 0 {
		return Limit(n), nil
	}
	return 0, fmt.Errorf("%q is not a whole number, or 0 for no limit", value)
}
