package order

import (
	"cmp"
	"math"
	"slices"
)

const (
	readAtOnce = 256
	// mostListed is the greatest k for which the best are kept sorted all along.
	mostListed = 8
	// mostSeeded is how many of the first elements mostly join that list, so that testing them would only mislead.
	mostSeeded = 64
)

// Best finds the k least keys of those that it is offered, in the order of their positions. It keeps
// what passes a bar, and whenever that is twice k, trims it and lowers the bar.
type Best struct {
	k            int
	bar          uint64 // the greatest key that may still count
	items, spare []Item
}

// Room returns the items that a Best of k needs, to be offered at most n.
func Room(k, n int) int { return 2 * min(2*k+2*readAtOnce, n+mostListed) }

// NewBest returns an empty Best, which ignores the keys above a bar.
func NewBest(k int, room []Item, bar uint64) Best {
	half := len(room) / 2
	return Best{k: k, bar: bar, items: room[:0:half], spare: room[half:]}
}

// NoBar lets every key pass.
const NoBar = math.MaxUint64

// Offer takes the elements of a line at some positions, which follow those of earlier calls.
func (b *Best) Offer(l *Line, first, end int) {
	for ; first < end; first += readAtOnce {
		if n := min(readAtOnce, end-first); b.k <= mostListed {
			if l.Read(b.spare[:n], first); len(b.items) == 0 && b.bar == NoBar && l.DType.Size() <= 4 && first+n <= math.MaxInt32 {
				b.list(b.spare[b.seed(b.spare[:min(n, mostSeeded)]):n])
			} else {
				b.list(b.spare[:n])
			}
		} else {
			fresh := b.items[len(b.items):][:n]
			if b.items = b.items[:len(b.items)+l.readUpTo(fresh, first, b.bar)]; len(b.items) >= 2*b.k+readAtOnce {
				b.trim()
			}
		}
	}
}

// seed starts the list from items whose keys differ only in 32 bits, and returns their number. Each sinks through
// the list in registers, with its position, and with no jumps.
func (b *Best) seed(fresh []Item) int {
	const none = math.MaxUint64
	var p, q, r, s, t, u, v, w uint64 = none, none, none, none, none, none, none, none
	deep := b.k > 2
	for _, item := range fresh {
		x := item.Key<<32 | uint64(item.At)
		p, x = min(p, x), max(p, x)
		if q, x = min(q, x), max(q, x); deep {
			r, x = min(r, x), max(r, x)
			s, x = min(s, x), max(s, x)
			t, x = min(t, x), max(t, x)
			u, x = min(u, x), max(u, x)
			v, x = min(v, x), max(v, x)
			w = min(w, x)
		}
	}
	upper, list := fresh[0].Key&^math.MaxUint32, [mostListed]uint64{p, q, r, s, t, u, v, w}
	b.items = b.items[:min(b.k, len(fresh))]
	for i := range b.items {
		b.items[i] = Item{upper | list[i]>>32, int(uint32(list[i]))}
	}
	if len(b.items) == b.k {
		b.bar = b.items[b.k-1].Key
	}
	return len(fresh)
}

func (b *Best) list(fresh []Item) {
	items, bar := b.items, b.bar
	for _, item := range fresh {
		switch {
		case item.Key > bar:
			continue
		case len(items) < b.k:
			items = items[:len(items)+1]
		case item.Key == bar:
			continue
		}
		if insert(items, item); len(items) == b.k {
			bar = items[b.k-1].Key
		}
	}
	b.items, b.bar = items, bar
}

func keepUpTo(items []Item, bar uint64) (kept int) {
	for _, item := range items {
		items[kept] = item
		kept += bit(item.Key <= bar)
	}
	return kept
}

// trim leaves just k items.
func (b *Best) trim() {
	bar, ties := cutoff(b.spare[:copy(b.spare, b.items)], b.k)
	items, kept := b.items, 0
	for _, item := range items {
		items[kept] = item
		tie := bit(item.Key == bar)
		kept += bit(item.Key < bar) | tie&bit(ties > 0)
		ties -= tie
	}
	b.items, b.bar = items[:kept], bar-min(bar, 1)
}

// cutoff returns the greatest of the k least keys, and how many of those have it. It shuffles the items.
func cutoff(items []Item, k int) (key uint64, ties int) {
	const mostRounds = 48 // which only a hostile order needs
	for round := 0; ; round++ {
		first, middle, last := items[0].Key, items[len(items)/2].Key, items[len(items)-1].Key
		pivot := max(min(first, middle), min(max(first, middle), last))
		if round == mostRounds {
			slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(a.Key, b.Key) })
			pivot = items[k-1].Key
		}
		less, equal := 0, 0
		for _, item := range items {
			less, equal = less+bit(item.Key < pivot), equal+bit(item.Key == pivot)
		}
		switch {
		case k <= less:
			items = items[:keepUpTo(items, pivot-1)]
		case k <= less+equal:
			return pivot, k - less
		default:
			kept := 0
			for _, item := range items {
				items[kept] = item
				kept += bit(item.Key > pivot)
			}
			items, k = items[:kept], k-less-equal
		}
	}
}

// Bar returns the greatest of the k least keys. At least k have passed.
func (b *Best) Bar() uint64 {
	key, _ := cutoff(b.items, b.k)
	return key
}

// Sorted returns the k best, the least first. At least k have passed.
func (b *Best) Sorted() []Item {
	if b.k <= mostListed {
		return b.items
	}
	if len(b.items) > b.k+b.k/2 {
		b.trim()
	}
	sorted, _ := Sort(b.items, b.spare)
	return sorted[:b.k]
}
