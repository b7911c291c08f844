package hostmem

import "github.com/kiln/kiln/internal/host/limit"

// Check returns a *limit.Error if the machine has no room for an allocation of this size.
// When Go fails to get memory it ends the process, and nothing can recover from that.
func Check(bytes int) error { return limit.CheckFree(float64(bytes)) }
