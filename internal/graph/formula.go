package graph

// function is how a symbol follows from other Dims.
type function struct {
	kind functionKind
	args []Dim
}

type functionKind uint8

const (
	divided functionKind = iota
	broadcast
	smaller
	larger
	nonZero
)

// apply is the function of two arguments. More are folded in.
func (k functionKind) apply(a, b int) int {
	switch {
	case k == broadcast && a == 1, k == nonZero && a == 0:
		return b
	case k == divided && b != 0:
		return a / b
	case k == smaller:
		return min(a, b)
	case k == larger:
		return max(a, b)
	default:
		return a
	}
}

// Formulas computes Dims from the sizes of some that are given. Each Dim has a slot in the results.
// One that comes of a node that fails, such as a broadcast of 2 and 3, gets some number.
type Formulas struct {
	slots map[string]int
	steps []func(given, results []int) int
}

// Has reports whether d has a slot.
func (f *Formulas) Has(d Dim) bool {
	_, has := f.slots[d.key()]
	return has
}

// Missing returns the symbols that must be given before d can be added.
func (f *Formulas) Missing(d Dim) (missing []Dim) {
	seen := map[string]bool{}
	for pending := []Dim{d}; len(pending) > 0; pending = pending[1:] {
		for _, t := range pending[0].expand() {
			for _, s := range t.symbols {
				if _, has := f.slots[s.key]; has || seen[s.key] {
					continue
				}
				if seen[s.key] = true; s.function != nil {
					pending = append(pending, s.function.args...)
				} else {
					missing = append(missing, fromSymbol(s))
				}
			}
		}
	}
	return missing
}

// Give makes d the given size at an index.
func (f *Formulas) Give(d Dim, index int) {
	f.add(d.key(), func(given, _ []int) int { return given[index] })
}

func (f *Formulas) add(key string, step func(given, results []int) int) int {
	if f.slots == nil {
		f.slots = map[string]int{}
	}
	f.slots[key], f.steps = len(f.steps), append(f.steps, step)
	return len(f.steps) - 1
}

// Add returns the slot of d, which has been given or has no symbol missing.
func (f *Formulas) Add(d Dim) int {
	key := d.key()
	if slot, has := f.slots[key]; has {
		return slot
	}
	if s := d.lone(); s != nil {
		kind, args := s.function.kind, make([]int, len(s.function.args))
		for i, arg := range s.function.args {
			args[i] = f.Add(arg)
		}
		return f.add(key, func(_, results []int) int {
			value := results[args[0]]
			for _, arg := range args[1:] {
				value = kind.apply(value, results[arg])
			}
			return value
		})
	}
	terms := d.expand()
	factors := make([][]int, len(terms))
	for i, t := range terms {
		for _, s := range t.symbols {
			factors[i] = append(factors[i], f.Add(fromSymbol(s)))
		}
	}
	return f.add(key, func(_, results []int) (total int) {
		for i, t := range terms {
			product := t.coefficient
			for _, slot := range factors[i] {
				product *= results[slot]
			}
			total += product
		}
		return total
	})
}

// Evaluate returns the value in each slot.
func (f *Formulas) Evaluate(given []int) []int {
	results := make([]int, len(f.steps))
	for i, step := range f.steps {
		results[i] = step(given, results)
	}
	return results
}
