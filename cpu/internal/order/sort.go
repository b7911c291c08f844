package order

import "math/bits"

// Sort puts items in the order of their keys, with spare room for as many. It returns whichever of the
// two then holds them, and the other.
func Sort(items, spare []Item) (sorted, other []Item) {
	const mostInserted = 32
	if spare = spare[:len(items)]; len(items) <= mostInserted {
		for i, item := range items {
			insert(items[:i+1], item)
		}
		return items, spare
	}
	var differing uint64
	for _, item := range items {
		differing |= item.Key ^ items[0].Key
	}
	// A pass for each byte in which the keys differ, from the lowest.
	for differing != 0 {
		shift := bits.TrailingZeros64(differing) & 63
		differing &^= 0xff << shift
		var starts [256]int
		for _, item := range items {
			starts[uint8(item.Key>>shift)]++
		}
		total := 0
		for digit, count := range &starts {
			starts[digit], total = total, total+count
		}
		for _, item := range items {
			start := &starts[uint8(item.Key>>shift)]
			spare[*start] = item
			*start++
		}
		items, spare = spare, items
	}
	return items, spare
}

// insert puts an item into a sorted list, in place of its last.
func insert(list []Item, item Item) {
	at := len(list) - 1
	for ; at > 0 && list[at-1].Key > item.Key; at-- {
		list[at] = list[at-1]
	}
	list[at] = item
}
