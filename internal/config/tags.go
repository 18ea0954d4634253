package config

import (
	"errors"
	"fmt"
	"strings"
)

// The tags by which a group overrides a setting.
const (
	DrainTimeoutTag = "offramp/drain-timeout"
	OnFailureTag    = "offramp/on-failure"
	MaxDrainsTag    = "offramp/max-drains"
)

// Overrides returns those of a group's tags that override a setting.
func Overrides(tags map[string]string) map[string]string {
	found := map[string]string{}
	for key, value := range tags {
		key = strings.ToLower(strings.TrimSpace(key))
		if key == DrainTimeoutTag || key == OnFailureTag || key == MaxDrainsTag {
			found[key] = value
		}
	}
	return found
}

// With returns the settings for a group with these tags. A tag that is wrong is named, and has no effect.
func (s Settings) With(tags map[string]string) (Settings, error) {
	tags = Overrides(tags)
	err := errors.Join(
		override(tags, DrainTimeoutTag, ParseTimeout, &s.DrainTimeout),
		override(tags, OnFailureTag, ParseOnFailure, &s.OnFailure),
		override(tags, MaxDrainsTag, parseLimit, &s.MaxDrains),
	)
	return s, err
}

func override[T any](tags map[string]string, key string, parse func(string) (T, error), setting *T) error {
	text, ok := tags[key]
	if !ok {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("the group's tag %s is ignored: %w", key, err)
	}
	*setting = value
	return nil
}

// HasOwnMaxDrains reports whether a group's tags set a limit that counts its nodes alone.
func HasOwnMaxDrains(tags map[string]string) bool {
	_, err := parseLimit(Overrides(tags)[MaxDrainsTag])
	return err == nil
}
