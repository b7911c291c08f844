package kiln

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/kiln/kiln/ops"
)

// underCap runs the test again in a process of its own, with two minutes and 2 GiB more of writable
// memory, and reports whether this is that process. Running out of memory ends only that one.
func underCap(t *testing.T) bool {
	t.Helper()
	const marker = "KILN_TEST_CAPPED"
	if os.Getenv(marker) != "" {
		capMemory()
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	child.Env = append(os.Environ(), marker+"=1")
	if text, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, text)
	}
	return false
}

func capMemory() {
	var skipped, dataPages uint64
	_ = ops.Must(fmt.Sscan(string(ops.Must(os.ReadFile("/proc/self/statm"))), &skipped, &skipped, &skipped, &skipped, &skipped, &dataPages))
	most := dataPages*uint64(os.Getpagesize()) + 2<<30
	ops.Must0(syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: most, Max: most}))
}
