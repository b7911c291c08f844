package graph

import "slices"

// Positives is a set of Dims that are known to be at least 1.
type Positives map[string]bool

// Learn adds a dimension, and what follows for those that it is made of.
func (p Positives) Learn(d Dim) {
	key := d.key()
	if p[key] {
		return
	}
	p[key] = true
	if s := d.lone(); s != nil && s.function != nil {
		switch f := s.function; f.kind {
		case broadcast, smaller:
			for _, arg := range f.args {
				p.Learn(arg)
			}
		case divided:
			if !s.signed {
				p.Learn(f.args[0])
			}
		}
	} else if terms := d.expand(); len(terms) == 1 && d.NonNegative() {
		for _, s := range terms[0].symbols {
			p.Learn(fromSymbol(s))
		}
	}
}

// Has reports whether d is at least 1.
func (p Positives) Has(d Dim) bool {
	steps := 4 * maxRelated // which keeps passes linear
	return p.has(d, &steps)
}

func (p Positives) has(d Dim, steps *int) bool {
	if d.positive() || p[d.key()] {
		return true
	}
	if *steps--; *steps < 0 {
		return false
	}
	has := func(d Dim) bool { return p.has(d, steps) }
	switch s := d.lone(); {
	case s == nil:
		return d.NonNegative() && slices.ContainsFunc(d.expand(), func(t term) bool {
			return !slices.ContainsFunc(t.symbols, func(s *symbol) bool { return !has(fromSymbol(s)) })
		})
	case s.function == nil || s.function.kind == divided:
		return false
	case s.function.kind == nonZero || s.function.kind == larger:
		return slices.ContainsFunc(s.function.args, has)
	default:
		return !slices.ContainsFunc(s.function.args, func(d Dim) bool { return !has(d) })
	}
}
