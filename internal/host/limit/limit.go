// Package limit bounds what a model may ask for. Go cannot recover from running out of memory or
// stack, so a size that a file controls is checked before anything of that size is made.
package limit

import (
	"cmp"
	"fmt"
	"math"
)

// The defaults, and the most that a user may ask for. The ceilings bound the depth of the stack,
// and the lists that shape rules make before their results are checked.
const (
	DefaultRank    = 32
	DefaultNesting = 100
	DefaultNodes   = 1 << 20
	RankCeiling    = 1024
	NestingCeiling = 1000
)

// Limits are those of one model. A field that is 0 has its default, and so has a nil *Limits.
type Limits struct {
	Memory  int // bytes, of the weights and of one run
	Rank    int
	Nesting int // subgraphs, function calls or types inside one another
	Nodes   int // that function calls expand to
}

// Error says that a model asks for more than a limit allows.
type Error struct {
	// Limit is "memory", "rank", "nesting" or "nodes".
	Limit string
	// Max is the limit's value, in bytes for memory.
	Max int

	text string
}

func (e *Error) Error() string { return e.text }

// Validate rejects limits that are out of range.
func (l Limits) Validate() error {
	if min(l.Memory, l.Rank, l.Nesting, l.Nodes) < 0 || l.Rank > RankCeiling || l.Nesting > NestingCeiling {
		return fmt.Errorf("the limits are %+v: none may be negative, rank is at most %d, and nesting at most %d",
			l, RankCeiling, NestingCeiling)
	}
	return nil
}

func (l *Limits) given() Limits {
	if l == nil {
		return Limits{}
	}
	return *l
}

// MaxMemory returns the memory limit, which is never more than the machine has.
func (l *Limits) MaxMemory() int { return min(cmp.Or(l.given().Memory, math.MaxInt), Machine()) }

// CheckMemory rejects a need for too many bytes. They are a float so that no sum or product overflows.
func (l *Limits) CheckMemory(bytes float64) error {
	most := l.MaxMemory()
	if bytes <= float64(most) {
		return nil
	}
	return &Error{"memory", most, fmt.Sprintf("it needs %s, above the memory limit of %s", formatBytes(bytes), formatBytes(float64(most)))}
}

// CheckRank rejects a tensor of too many dimensions.
func (l *Limits) CheckRank(rank int) error {
	if most := cmp.Or(l.given().Rank, DefaultRank); rank > most {
		return &Error{"rank", most, fmt.Sprintf("a tensor has %d dimensions, above the rank limit of %d", rank, most)}
	}
	return nil
}

// CheckNesting rejects too many levels.
func (l *Limits) CheckNesting(depth int) error {
	if most := cmp.Or(l.given().Nesting, DefaultNesting); depth > most {
		return &Error{"nesting", most, fmt.Sprintf("subgraphs, functions or types go deeper than the nesting limit of %d", most)}
	}
	return nil
}

// CheckNodes rejects too many inlined nodes.
func (l *Limits) CheckNodes(nodes int) error {
	if most := cmp.Or(l.given().Nodes, DefaultNodes); nodes > most {
		return &Error{"nodes", most, fmt.Sprintf("the model's functions expand to more than the limit of %d nodes", most)}
	}
	return nil
}

// Product multiplies sizes without overflow.
func Product[T int | int64](sizes ...T) float64 {
	product := 1.0
	for _, size := range sizes {
		product = min(product*float64(size), math.MaxFloat32) // infinity times 0 would be NaN
	}
	return product
}

func formatBytes(bytes float64) string {
	for _, unit := range []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"} {
		if bytes < 1024 {
			return fmt.Sprintf("%.4g %s", bytes, unit)
		}
		bytes /= 1024
	}
	return fmt.Sprintf("%.4g EiB", bytes)
}
