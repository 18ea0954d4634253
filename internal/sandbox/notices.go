package sandbox

import (
	"bytes"
	"fmt"
	"strings"
	"time"
)

// Reclaim is Interrupt for an instance in an interruptible capacity reservation.
func (n *Node) Reclaim() []byte {
	return bytes.Replace(n.Interrupt(), []byte("EC2 Spot"), []byte("EC2 Capacity Reservation"), 1)
}

// Rebalance returns a rebalance recommendation for the instance.
func (n *Node) Rebalance() []byte { return n.RebalanceSent(time.Now()) }

// RebalanceSent is Rebalance for an event that was sent at another time.
func (n *Node) RebalanceSent(at time.Time) []byte {
	return fmt.Appendf(nil, `{"source":"aws.ec2","detail-type":"EC2 Instance Rebalance Recommendation","time":%q,"detail":{"instance-id":%q}}`,
		at.UTC().Format(time.RFC3339), n.Instance)
}

// Maintenance is a scheduled change in AWS Health.
type Maintenance struct {
	// Ends is a minute after its start.
	Ends  time.Time
	Nodes []*Node
}

// Announced returns the event that tells of it.
func (m Maintenance) Announced() []byte { return m.event("upcoming") }

// Closed returns the event that says that it is over, or called off.
func (m Maintenance) Closed() []byte { return m.event("closed") }

func (m Maintenance) event(status string) []byte {
	const layout = "Mon, 2 Jan 2006 15:04:05 GMT"
	entities := make([]string, len(m.Nodes))
	for i, n := range m.Nodes {
		entities[i] = fmt.Sprintf(`{"entityValue":%q}`, n.Instance)
	}
	return fmt.Appendf(nil, `{"source":"aws.health","detail-type":"AWS Health Event","time":%q,"detail":{
"eventArn":"arn:aws:health:us-east-1::event/EC2/AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED/%s","service":"EC2","eventTypeCategory":"scheduledChange",
"eventTypeCode":"AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED","statusCode":%q,"startTime":%q,"endTime":%q,"affectedEntities":[%s]}}`,
		time.Now().UTC().Format(time.RFC3339), m.Nodes[0].Instance, status, m.Ends.Add(-time.Minute).UTC().Format(layout), m.Ends.UTC().Format(layout), strings.Join(entities, ","))
}
