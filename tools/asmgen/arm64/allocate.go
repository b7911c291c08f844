package arm64

import (
	"errors"
	"maps"
	"slices"

	"github.com/mmcloughlin/avo/reg"
)

// usable lists the machine's registers. R18 is the platform's, R27 the assembler's, and those above it Go's.
var usable = map[reg.Kind][]int{
	reg.KindGP:     append(numbers(0, 17), numbers(19, 26)...),
	reg.KindVector: numbers(0, 31),
}

func numbers(first, last int) (list []int) {
	for n := first; n <= last; n++ {
		list = append(list, n)
	}
	return list
}

type registerSet map[reg.ID]bool

// liveness returns, for each instruction, the registers whose values are still needed after it.
func liveness(code []instruction) ([]registerSet, error) {
	places := map[string]int{}
	before, after := make([]registerSet, len(code)+1), make([]registerSet, len(code))
	for i, in := range code {
		if after[i] = (registerSet{}); in.text == nil {
			places[in.label] = i
		}
	}
	for grew := true; grew; {
		grew = false
		for i, in := range slices.Backward(code) {
			if !in.ends {
				maps.Copy(after[i], before[i+1])
			}
			if in.text != nil && in.label != "" {
				maps.Copy(after[i], before[places[in.label]])
			}
			live := maps.Clone(after[i])
			for _, r := range in.writes {
				delete(live, r.ID())
			}
			for _, r := range in.reads {
				live[r.ID()] = true
			}
			before[i], grew = live, grew || len(live) > len(before[i])
		}
	}
	if len(before[0]) > 0 {
		return nil, errors.New("a register may be read before it is written")
	}
	return after, nil
}

// allocate numbers the virtual registers in the order in which they are first written. It never
// spills, and gives both sides of a copy one number where it can.
func allocate(code []instruction) (numbering, error) {
	live, err := liveness(code)
	if err != nil {
		return nil, err
	}
	rivals, partners := map[reg.ID][]reg.ID{}, map[reg.ID][]reg.ID{}
	link := func(links map[reg.ID][]reg.ID, a, b reg.ID) {
		links[a], links[b] = append(links[a], b), append(links[b], a)
	}
	var order []reg.ID
	for i, in := range code {
		for _, written := range in.writes {
			id := written.ID()
			order = append(order, id)
			for other := range live[i] {
				if other != id && other.Kind() == id.Kind() {
					link(rivals, id, other)
				}
			}
			if in.copies {
				link(partners, id, in.reads[0].ID())
			}
		}
	}
	assigned := map[reg.ID]int{}
	numbersOf := func(ids []reg.ID) (list []int) {
		for _, id := range ids {
			if n, ok := assigned[id]; ok {
				list = append(list, n)
			}
		}
		return list
	}
	for _, id := range order {
		if _, done := assigned[id]; done {
			continue
		}
		taken, choices := numbersOf(rivals[id]), append(numbersOf(partners[id]), usable[id.Kind()]...)
		free := slices.IndexFunc(choices, func(n int) bool { return !slices.Contains(taken, n) })
		if free < 0 {
			return nil, errors.New("out of registers")
		}
		assigned[id] = choices[free]
	}
	return func(r reg.Register) int { return assigned[r.ID()] }, nil
}
