package store

import (
	"context"
	"fmt"
	"hash/fnv"
	"path"
	"strings"

	"github.com/offramp/offramp/internal/record"
)

// What is under way is in active/, so that one listing shows it all. Each name there is an instance id and a suffix.
const (
	activePrefix = "active/"

	departureSuffix = ".json"
	launchSuffix    = ".launch"
	noticesSuffix   = ".notices"
	// An event's name has eventMark and a digest. For a launch or a notice, that follows its record's suffix.
	eventMark = ".event-"
	// A Spot warning's name has the time of the interruption.
	spotMark = ".spot-"
	// returnSuffix is that of an instance which has departed, and will come back with a new root volume.
	returnSuffix = ".returns"
	// unreadableMark is in the name of a record that has been moved out of the way.
	unreadableMark = ".unreadable-"
)

// Key is where a record or an event is.
type Key string

// KeyOf is the place of an instance's record of that kind.
func KeyOf(kind record.Kind, instance string) Key {
	switch kind {
	case record.KindLaunch:
		return Key(activePrefix + instance + launchSuffix)
	case record.KindNotice:
		return Key(activePrefix + instance + noticesSuffix)
	default:
		return Key(activePrefix + instance + departureSuffix)
	}
}

// EventKeyOf is the same for each delivery of one event.
func EventKeyOf(e record.Event) Key {
	digest := fnv.New64a()
	fmt.Fprintln(digest, e.Group, e.Hook, e.Token)
	if n := e.Notice; n != nil {
		fmt.Fprintln(digest, n.Kind, n.ID, n.Sent.Unix(), n.Until.Unix())
	}
	name := strings.TrimSuffix(string(KeyOf(e.Kind(), e.Instance)), departureSuffix)
	if e.Kind() == record.KindSpot {
		return Key(name + spotMark + e.Interrupted.UTC().Format("20060102T150405Z"))
	}
	return Key(fmt.Sprintf("%s%s%x", name, eventMark, digest.Sum(nil)))
}

// Instance is the instance that the record or event is about.
func (k Key) Instance() string {
	_, name := path.Split(string(k))
	instance, _, _ := strings.Cut(name, ".")
	return instance
}

func (k Key) suffix() string { return strings.TrimPrefix(string(k), activePrefix+k.Instance()) }

// Kind does not tell a Spot instance's departure from any other.
func (k Key) Kind() record.Kind {
	switch {
	case strings.HasPrefix(k.suffix(), launchSuffix):
		return record.KindLaunch
	case strings.HasPrefix(k.suffix(), noticesSuffix):
		return record.KindNotice
	}
	return record.KindTerminate
}

// Record returns the key of the record that an event belongs to.
func (k Key) Record() Key { return KeyOf(k.Kind(), k.Instance()) }

// ActiveListing is what one listing tells of the work under way.
type ActiveListing struct {
	Records, Events []Key
	// Returning has the instances that will come back with a new root volume.
	Returning []string
	// Outdated has the objects that need Migrate.
	Outdated []Key
}

// Active lists the work under way.
func (s *Store) Active(ctx context.Context) (listing ActiveListing, err error) {
	objects, err := s.list(ctx, activePrefix)
	for _, o := range objects {
		key := Key(o.key)
		switch suffix := key.suffix(); {
		case key.Instance() == "":
		case key == key.Record():
			listing.Records = append(listing.Records, key)
		case strings.Contains(suffix, eventMark), strings.HasPrefix(suffix, spotMark):
			listing.Events = append(listing.Events, key)
		case suffix == returnSuffix:
			listing.Returning = append(listing.Returning, key.Instance())
		case isOutdated(key):
			listing.Outdated = append(listing.Outdated, key)
		}
	}
	return listing, err
}

// ForgetReturn takes an instance out of ActiveListing.Returning.
func (s *Store) ForgetReturn(ctx context.Context, instance string) error {
	return s.delete(ctx, activePrefix+instance+returnSuffix, always)
}
