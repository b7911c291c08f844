package limit

import (
	"fmt"
	"math"
	"runtime/debug"
	"runtime/metrics"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Machine returns the memory of the process's container, or else of the machine.
var Machine = sync.OnceValue(func() int {
	var most uint64 = min(math.MaxInt/4, 1<<46)
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if bytes, err := provider(); err == nil {
			most = min(most, bytes)
		}
	}
	return int(most)
})

// Comfortable returns how much of the machine Go may fill before it frees garbage. The rest is for
// the program's code, the system's buffers, and allocations that are checked at the same moment.
func Comfortable() int { return Machine() / 5 * 4 }

// CheckFree rejects an allocation that the machine could not hold beside the rest of the heap,
// whoever owns that. It collects garbage before it gives up.
func CheckFree(bytes float64) error {
	const leastChecked = 256 << 10
	if bytes < leastChecked {
		return nil
	}
	if err := (*Limits)(nil).CheckMemory(bytes); err != nil {
		return err
	}
	total := float64(Machine())
	if resident()+bytes > float64(Comfortable()) {
		debug.FreeOSMemory()
	}
	if used := heap(); used+bytes > total {
		return &Error{"memory", Machine(), fmt.Sprintf("it needs %s with %s in use, above the memory limit of %s",
			formatBytes(bytes), formatBytes(used), formatBytes(total))}
	}
	return nil
}

// resident returns what Go has taken from the system, with garbage and free pages.
func resident() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64() - sample[1].Value.Uint64())
}

func heap() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}
