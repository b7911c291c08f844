package graph

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// Dim is an integer that may not be known until run time: a dimension, or an element of a small
// integer tensor. It is a polynomial over symbols, kept in a canonical form so that equal
// quantities can be recognised. Compare Dims with Equal, not ==.
type Dim struct {
	constant int
	terms    *[]term // nil for a known value; sorted by key, and never changed
}

// term is a coefficient times a product of symbols.
type term struct {
	coefficient int
	symbols     []*symbol // sorted by key
	key         string
}

type symbol struct {
	key, name string
	signed    bool      // it may be negative
	broadcast []Dim     // the dimensions of which this is the broadcast, if it is one
	positive  bool      // it is at least 1
	follows   *Dim      // a dimension that is 1 only if this is, so that broadcasting the two gives it
	function  *function // nil if it follows from no other
}

// maxKey bounds the size of an expression; a larger one becomes a new symbol.
const maxKey = 256

// maxSymbolKey is the longest key that a symbol keeps. A digest stands for a longer one, so that
// deeply nested expressions, such as the size of an image after many strides, are still recognised.
const maxSymbolKey = 32

// maxRelated bounds the dimensions that a symbol remembers it is made from, which keeps inference linear.
const maxRelated = 64

var symbolCount atomic.Int64

// Known returns the Dim of a known value.
func Known(n int) Dim { return Dim{constant: n} }

// Named returns a new symbol for a dimension. The name is only for display: two symbols with one
// name are distinct, because exporters reuse names for dimensions that differ.
func Named(name string) Dim { return fresh(name, false) }

// Unknown returns a new symbol for a dimension, which is never negative.
func Unknown() Dim { return fresh("?", false) }

// UnknownInt returns a new symbol for any integer.
func UnknownInt() Dim { return fresh("?", true) }

func fresh(name string, signed bool) Dim {
	return fromSymbol(&symbol{key: "#" + strconv.FormatInt(symbolCount.Add(1), 36), name: name, signed: signed})
}

func fromSymbol(s *symbol) Dim {
	if len(s.key) > maxSymbolKey {
		digest := sha256.Sum256([]byte(s.key))
		s.key = "@" + base64.RawURLEncoding.EncodeToString(digest[:12])
	}
	if len(s.name) > maxKey {
		s.name = "?"
	}
	return Dim{terms: &[]term{{1, []*symbol{s}, s.key}}}
}

func newTerm(coefficient int, symbols []*symbol) term {
	slices.SortFunc(symbols, func(a, b *symbol) int { return cmp.Compare(a.key, b.key) })
	keys := make([]string, len(symbols))
	for i, s := range symbols {
		keys[i] = s.key
	}
	return term{coefficient, symbols, strings.Join(keys, "*")}
}

// sum merges like terms into a canonical Dim.
func sum(terms []term) Dim {
	slices.SortFunc(terms, func(a, b term) int { return cmp.Compare(a.key, b.key) })
	var d Dim
	var merged []term
	size := 0
	for _, t := range terms {
		switch last := len(merged) - 1; {
		case t.key == "":
			d.constant += t.coefficient
		case last >= 0 && merged[last].key == t.key:
			merged[last].coefficient += t.coefficient
		default:
			merged = append(merged, t)
			size += len(t.key)
		}
	}
	if merged = slices.DeleteFunc(merged, func(t term) bool { return t.coefficient == 0 }); len(merged) > 0 {
		d.terms = &merged
	}
	if size > maxKey {
		return fresh("?", !d.NonNegative())
	}
	return d
}

// expand lists the terms of d, its constant among them.
func (d Dim) expand() []term {
	var terms []term
	if d.terms != nil {
		terms = slices.Clone(*d.terms)
	}
	if d.constant != 0 {
		terms = append(terms, term{coefficient: d.constant})
	}
	return terms
}

// Int returns the value of d, if it is known.
func (d Dim) Int() (int, bool) {
	if d.terms != nil {
		return 0, false
	}
	return d.constant, true
}

// Is reports whether d is known to be n.
func (d Dim) Is(n int) bool { return d.terms == nil && d.constant == n }

// Equal reports whether d and e are the same on every run.
func (d Dim) Equal(e Dim) bool {
	if d.constant != e.constant || d.terms == nil || e.terms == nil {
		return d == e
	}
	return slices.EqualFunc(*d.terms, *e.terms, func(a, b term) bool {
		return a.coefficient == b.coefficient && a.key == b.key
	})
}

// Differs reports whether d and e are both known, and are not the same.
func (d Dim) Differs(e Dim) bool { return d.terms == nil && e.terms == nil && d.constant != e.constant }

// NonNegative reports whether d is at least zero on every run.
func (d Dim) NonNegative() bool {
	return d.constant >= 0 && (d.terms == nil || !slices.ContainsFunc(*d.terms, func(t term) bool {
		return t.coefficient < 0 || slices.ContainsFunc(t.symbols, func(s *symbol) bool { return s.signed })
	}))
}

// ScaledWithin reports whether d multiplies no symbol by more than limit, of either sign.
func (d Dim) ScaledWithin(limit int) bool {
	return d.terms == nil || !slices.ContainsFunc(*d.terms, func(t term) bool { return t.coefficient > limit || t.coefficient < -limit })
}

// OfDimensions reports whether every symbol of d is a size, and not just any integer.
func (d Dim) OfDimensions() bool {
	return d.terms == nil || !slices.ContainsFunc(*d.terms, func(t term) bool {
		return slices.ContainsFunc(t.symbols, func(s *symbol) bool { return s.signed })
	})
}

// Offset returns the part of d that depends on no symbol.
func (d Dim) Offset() int { return d.constant }

// Plus returns d+n.
func (d Dim) Plus(n int) Dim { return Dim{d.constant + n, d.terms} }

// Add returns d+e.
func (d Dim) Add(e Dim) Dim {
	if e.terms == nil {
		return d.Plus(e.constant)
	}
	return sum(append(d.expand(), e.expand()...))
}

// Sub returns d-e.
func (d Dim) Sub(e Dim) Dim { return d.Add(e.Times(-1)) }

// Times returns d*n.
func (d Dim) Times(n int) Dim { return d.Mul(Known(n)) }

// Mul returns d*e.
func (d Dim) Mul(e Dim) Dim {
	if d.terms == nil && e.terms == nil {
		return Known(d.constant * e.constant)
	}
	var products []term
	for _, a := range d.expand() {
		for _, b := range e.expand() {
			products = append(products, newTerm(a.coefficient*b.coefficient, slices.Concat(a.symbols, b.symbols)))
		}
	}
	return sum(products)
}

// Div returns d/e, rounded towards zero. Division by zero gives an unknown value.
func (d Dim) Div(e Dim) Dim {
	switch {
	case e.Is(0):
		return UnknownInt()
	case d.terms == nil && e.terms == nil:
		return Known(d.constant / e.constant)
	case d.Equal(e):
		return Known(1)
	}
	if quotient, exact := d.divideExactly(e); exact {
		return quotient
	}
	return fromSymbol(&symbol{
		key:      "(" + d.key() + ")/(" + e.key() + ")",
		name:     "(" + d.String() + ")/" + e.String(),
		signed:   !d.NonNegative() || !e.NonNegative(),
		function: &function{divided, []Dim{d, e}},
	})
}

// divideExactly handles a divisor of one term that divides every term of d.
func (d Dim) divideExactly(e Dim) (Dim, bool) {
	divisors, terms := e.expand(), d.expand()
	if len(divisors) != 1 {
		return Dim{}, false
	}
	for i, t := range terms {
		if t.coefficient%divisors[0].coefficient != 0 {
			return Dim{}, false
		}
		rest := slices.Clone(t.symbols)
		for _, s := range divisors[0].symbols {
			at := slices.IndexFunc(rest, func(r *symbol) bool { return r.key == s.key })
			if at < 0 {
				return Dim{}, false
			}
			rest = slices.Delete(rest, at, at+1)
		}
		terms[i] = newTerm(t.coefficient/divisors[0].coefficient, rest)
	}
	return sum(terms), true
}

// Broadcast returns the dimension that d and e broadcast to. It fails only if they are known not to.
func (d Dim) Broadcast(e Dim) (Dim, bool) {
	switch {
	case e.Is(1) || d.Equal(e) || e.follows(d):
		return d, true
	case d.Is(1) || d.follows(e):
		return e, true
	case d.terms == nil:
		return d, e.terms != nil
	case e.terms == nil:
		return e, true
	}
	// The result is named by the set of its operands, so broadcasting with one again changes nothing.
	parts := slices.Concat(d.broadcastParts(), e.broadcastParts())
	slices.SortFunc(parts, func(a, b Dim) int { return cmp.Compare(a.key(), b.key()) })
	parts = slices.CompactFunc(parts, Dim.Equal)
	if len(parts) > maxRelated {
		return Named(d.String()), true
	}
	keys := make([]string, len(parts))
	for i, part := range parts {
		keys[i] = part.key()
	}
	return fromSymbol(&symbol{
		key: "{" + strings.Join(keys, "|") + "}", name: d.String(), broadcast: parts, function: &function{broadcast, parts},
	}), true
}

func (d Dim) broadcastParts() []Dim {
	if s := d.lone(); s != nil && s.broadcast != nil {
		return s.broadcast
	}
	return []Dim{d}
}

// lone returns the symbol that d is, or nil if it is any other expression.
func (d Dim) lone() *symbol {
	if d.constant != 0 || d.terms == nil || len(*d.terms) != 1 {
		return nil
	}
	if t := (*d.terms)[0]; t.coefficient == 1 && len(t.symbols) == 1 {
		return t.symbols[0]
	}
	return nil
}

func (d Dim) follows(e Dim) bool {
	for range maxRelated {
		s := d.lone()
		if s == nil || s.follows == nil {
			break
		}
		if d = *s.follows; d.Equal(e) {
			return true
		}
	}
	return false
}

func (d Dim) key() string { return d.format(func(s *symbol) string { return s.key }) }

// String returns the value or the expression, with "?" for an unnamed symbol.
func (d Dim) String() string { return d.format(func(s *symbol) string { return s.name }) }

func (d Dim) format(spell func(*symbol) string) string {
	if d.terms == nil {
		return strconv.Itoa(d.constant)
	}
	var b strings.Builder
	for _, t := range d.expand() {
		var factors []string
		if t.coefficient != 1 || len(t.symbols) == 0 {
			factors = append(factors, strconv.Itoa(t.coefficient))
		}
		for _, s := range t.symbols {
			factors = append(factors, spell(s))
		}
		if b.Len() > 0 && t.coefficient > 0 {
			b.WriteByte('+')
		}
		fmt.Fprint(&b, strings.Join(factors, "*"))
	}
	return b.String()
}
