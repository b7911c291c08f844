package hostmem

import (
	"fmt"
	"sync"

	"github.com/pbnjay/memory"
)

// total is 0 on a system that does not tell.
var total = sync.OnceValue(memory.TotalMemory)

// Check returns an error if one allocation of this size exceeds all of the machine's memory.
// When Go fails to get memory it ends the process, and nothing can recover from that.
func Check(bytes int) error {
	if limit := total(); limit > 0 && uint64(bytes) > limit {
		return fmt.Errorf("it needs %.1f GiB of memory, and this machine has %.1f GiB", float64(bytes)/(1<<30), float64(limit)/(1<<30))
	}
	return nil
}
