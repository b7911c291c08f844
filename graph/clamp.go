package graph

// derived returns the symbol for a function of two Dims. Equal arguments give equal symbols.
func derived(name string, kind functionKind, d, e Dim) *symbol {
	return &symbol{
		key:      name + "(" + d.key() + "," + e.key() + ")",
		name:     name + "(" + d.String() + "," + e.String() + ")",
		function: &function{kind, []Dim{d, e}},
	}
}

// Min returns the smaller of d and e.
func (d Dim) Min(e Dim) Dim {
	switch {
	case d.terms == nil && e.terms == nil:
		return Known(min(d.constant, e.constant))
	case e.Sub(d).NonNegative():
		return d
	case d.Sub(e).NonNegative():
		return e
	case d.terms == nil:
		d, e = e, d
	}
	s := derived("min", smaller, d, e)
	s.signed = !d.NonNegative() || !e.NonNegative()
	if e.terms == nil && e.constant >= 1 {
		s.follows = &d
	}
	return fromSymbol(s)
}

// AtLeastZero returns the larger of d and zero.
func (d Dim) AtLeastZero() Dim {
	switch {
	case d.NonNegative():
		return d
	case d.terms == nil || d.Times(-1).NonNegative():
		return Known(0)
	default:
		return fromSymbol(derived("max", larger, d, Known(0)))
	}
}

// Or returns the dimension that is d, unless d is zero, and then is e. Neither may be negative.
func (d Dim) Or(e Dim) Dim {
	if d.Is(0) {
		return e
	}
	if d.terms == nil || d.positive() || d.Equal(e) || d.zeroes(e) {
		return d
	}
	s := derived("or", nonZero, d, e)
	s.follows, s.positive = &d, e.positive()
	return fromSymbol(s)
}

func (d Dim) positive() bool {
	s := d.lone()
	return s != nil && s.positive || d.Plus(-1).NonNegative()
}

// zeroes reports whether e is zero whenever d is.
func (d Dim) zeroes(e Dim) bool {
	if s := e.lone(); s != nil && s.function != nil && s.function.kind == divided && d.zeroes(s.function.args[0]) {
		return true
	}
	terms := d.expand()
	if len(terms) != 1 {
		return false
	}
	for _, s := range terms[0].symbols {
		if _, multiple := e.divideExactly(sum([]term{newTerm(1, []*symbol{s})})); !multiple && !s.positive {
			return false
		}
	}
	return true
}
