package simulation

// drawCoincidences adds to a plan the coincidences that independent draws would give too seldom.
func (p *plan) drawCoincidences(r *random) {
	// S3 fails while a hold is in force.
	for _, hold := range p.Holds {
		if len(p.outages(s3Service)) == 0 && r.percent(30) {
			length := hold.During.length()
			during := span{hold.During.From + length/2, hold.During.To - length/10}
			p.Outages = append(p.Outages, outage{Service: s3Service, How: oneOf(r, fails, hangs), During: during})
		}
	}
	// An action is closed early, and its instance lives on, so that there is still something to force or to purge.
	if n := &p.Nodes[0]; n.Closed == never && !p.Group.WarmPool && r.percent(6) {
		n.Closed, n.ClosedWith = n.ScaleIn+r.seconds(1, 20), backInService
		if p.Group.Retains {
			n.ClosedWith = "ABANDON"
		}
	}
}
