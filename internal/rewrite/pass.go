package rewrite

// Pass is one named transformation of a graph and its subgraphs.
type Pass struct {
	Name    string
	Summary string
	// Required passes bring nodes into the only form that a device's kernels take,
	// so they run even when optimisation is off.
	Required bool
	Run      func(e *Editor) error
}
