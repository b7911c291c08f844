package limit

import (
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// machine returns the memory of the process's container, or else of the machine.
var machine = sync.OnceValue(func() int {
	var most uint64 = min(math.MaxInt/4, 1<<46)
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if bytes, err := provider(); err == nil {
			most = min(most, bytes)
		}
	}
	return int(most)
})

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
	total := float64(machine())
	if heap()+bytes > total {
		runtime.GC()
	}
	if used := heap(); used+bytes > total {
		return &Error{"memory", machine(), fmt.Sprintf("it needs %s with %s in use, above the memory limit of %s",
			formatBytes(bytes), formatBytes(used), formatBytes(total))}
	}
	return nil
}

func heap() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}
