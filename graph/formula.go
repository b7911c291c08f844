package graph

import "slices"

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
	reads []uint64 // for each slot, a bit for each given size that it depends on; they share the 64
	given []int    // slots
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

// Give makes d the next of the given sizes.
func (f *Formulas) Give(d Dim) {
	index := len(f.given)
	slot := f.add(d.key(), nil, func(given, _ []int) int { return given[index] })
	f.given, f.reads[slot] = append(f.given, slot), 1<<(index%64)
}

func (f *Formulas) add(key string, operands []int, step func(given, results []int) int) int {
	if f.slots == nil {
		f.slots = map[string]int{}
	}
	var reads uint64
	for _, slot := range operands {
		reads |= f.reads[slot]
	}
	f.slots[key], f.steps, f.reads = len(f.steps), append(f.steps, step), append(f.reads, reads)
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
		return f.add(key, args, func(_, results []int) int {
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
	return f.add(key, slices.Concat(factors...), func(_, results []int) (total int) {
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

// Evaluate returns the value in each slot. Given earlier results, it redoes only those that may differ.
func (f *Formulas) Evaluate(given, earlier []int) []int {
	var changed uint64
	for index, slot := range f.given {
		if earlier != nil && earlier[slot] != given[index] {
			changed |= f.reads[slot]
		}
	}
	results := make([]int, len(f.steps))
	copy(results, earlier)
	for slot, reads := range f.reads {
		if earlier == nil || reads&changed != 0 {
			results[slot] = f.steps[slot](given, results)
		}
	}
	return results
}
