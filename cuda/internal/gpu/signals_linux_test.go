//go:build amd64 || arm64

package gpu

import (
	"syscall"
	"testing"

	"github.com/kiln/kiln/ops"
)

// actionAtStart is read before any test compiles.
var actionAtStart = swapAction(syscall.SIGTERM, nil)

func TestCompilingLeavesSignalsAlone(t *testing.T) {
	t.Setenv("KILN_CACHE", t.TempDir())
	c := newCompiler(turing, false)
	if c.missing != nil {
		t.Skipf("skipped, needs nvrtc: %v", c.missing)
	}
	ops.Must(c.image("k", source))
	if got := swapAction(syscall.SIGTERM, nil); got != actionAtStart {
		t.Errorf("the action of SIGTERM went from %x to %x", actionAtStart, got)
	}
}
