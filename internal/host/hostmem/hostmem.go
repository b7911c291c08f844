// Package hostmem allocates the large blocks that hold weights and results. They are ordinary Go
// memory, which the garbage collector frees.
package hostmem

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"unsafe"
)

// leastHuge is the smallest block that asks for huge pages.
const leastHuge = 256 << 10

// Bytes returns size zeros, aligned for every element type. Most of the time of filling new memory
// goes to page faults, so a large block asks the system for huge pages.
func Bytes(size int) []byte {
	words := make([]uint64, (size+7)/8)
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), size)
	if size >= leastHuge {
		adviseHuge(data)
	}
	return data
}

// Dirty is Bytes for a caller that writes every byte before any is read. It spares the pass that
// clears reused memory, which one thread would make while the others wait.
func Dirty(size int) []byte {
	const largestSmallObject = 32 << 10
	if size <= largestSmallObject {
		return Bytes(size)
	}
	data := uncleared(size)
	if size >= leastHuge {
		adviseHuge(data)
	}
	return data
}

// leastWorthwhile is the least garbage for which a collection is forced.
const leastWorthwhile = 16 << 20

// Collect frees some bytes that have become garbage now, whatever that costs, unless they are few.
func Collect(bytes int) {
	if bytes >= leastWorthwhile {
		runtime.GC()
	}
}

// Recycler keeps a load's peak memory near the size of its weights. The collector would let the
// heap double before it reused the weights that have been packed.
type Recycler struct{ dropped int }

// Dropped notes bytes that have become garbage, and collects once that costs less than new pages would.
func (r *Recycler) Dropped(bytes int) {
	if r.dropped += bytes; r.dropped >= leastWorthwhile && paysForCollection(r.dropped) {
		r.dropped = 0
		runtime.GC()
	}
}

// MakeRoom precedes the reading of a weight. The gaps that packing leaves cannot hold one as large as
// a table of embeddings, so they go back to the system first.
func MakeRoom(size int) {
	if size >= 4*leastWorthwhile && paysForCollection(size) {
		debug.FreeOSMemory()
	}
}

// A collection takes time in proportion to the pointers in the heap, so a program with many is
// rarely or never made to run one.
func paysForCollection(bytes int) bool {
	const costPerScannedByte = 8
	scannable := []metrics.Sample{{Name: "/gc/scan/total:bytes"}}
	metrics.Read(scannable)
	return uint64(bytes) >= costPerScannedByte*scannable[0].Value.Uint64()
}
