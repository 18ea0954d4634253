package purge

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
)

// Offline returns the instances whose SSM agent would not take a command.
func (c Config) Offline(ctx context.Context, instances []string) (offline []string, err error) {
	for some := range slices.Chunk(instances, perCall) {
		statuses, err := (&Purger{Config: c}).ping(ctx, some)
		if err != nil {
			return nil, err
		}
		for _, id := range some {
			if statuses[id] != types.PingStatusOnline {
				offline = append(offline, id)
			}
		}
	}
	return offline, nil
}
