package exec

import "runtime"

// Commons is memory that the runs of several plans share. Together they take half of what the
// weights leave. The other half is for what no budget counts: inputs, results, temporaries and garbage.
type Commons struct{ budget budget }

// NewCommons returns the Commons of a process that may hold so many bytes.
func NewCommons(bytes int) *Commons { return &Commons{budget{limit: bytes / 2, elastic: true}} }

// stake is what a plan's weights take from the room for runs.
type stake struct {
	budget *budget
	bytes  int
}

func (s *stake) giveUp() {
	s.budget.weights -= s.bytes
	s.bytes = 0
	s.budget.serve()
}

// Join has the plan's runs wait for room in c, in place of a budget. It is called before any run.
func (p *Plan) Join(c *Commons) {
	s := &stake{&c.budget, p.weights / 2}
	p.pool.budget, p.pool.mu, p.pool.leaveCommons = s.budget, &s.budget.mu, s.giveUp
	runtime.AddCleanup(p, func(s *stake) { // for a model that is never closed
		s.budget.mu.Lock()
		defer s.budget.mu.Unlock()
		s.giveUp()
	}, s)
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.budget.weights += s.bytes
}
