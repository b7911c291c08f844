package ops

// interruption is the panic with which a kernel leaves a run that has ended.
type interruption struct{ err error }

// Poll leaves the kernel if the run's context has ended, and the node then fails with the context's
// error. A kernel calls it in loops that can take much longer than a pass over their operands.
// e may be nil.
func (e *Env) Poll() {
	if e != nil && e.Context != nil {
		if err := e.Context.Err(); err != nil {
			panic(interruption{err})
		}
	}
}
