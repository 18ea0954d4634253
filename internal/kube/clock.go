package kube

import (
	"net/http"
	"time"
)

// readClock follows the API server's own clock, by the Date header of its replies.
func (c *Client) readClock(next http.RoundTripper) roundTripFunc {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && resp.StatusCode == http.StatusOK {
			if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
				c.clockAhead.Store(new(time.Until(date)))
			}
		}
		return resp, err
	}
}

// LocalTime turns one of the API server's time stamps into our own time, to within a second or so. It is zero if either is unknown.
func (c *Client) LocalTime(stamp time.Time) time.Time {
	ahead := c.clockAhead.Load()
	if ahead == nil || stamp.IsZero() {
		return time.Time{}
	}
	return stamp.Add(-*ahead)
}

// Forever stands for any longer duration, so that no sum of times overflows.
const Forever = 365 * 24 * time.Hour

// Seconds reads a field such as a grace period, up to Forever.
func Seconds(seconds int64) time.Duration {
	return time.Duration(min(seconds, int64(Forever.Seconds()))) * time.Second
}
