//go:build !nocuda

package command

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
)

var updateOperators = flag.Bool("update-operators", false, "rewrite docs/operators.md")

func TestOperatorsPageIsCurrent(t *testing.T) {
	const page = "../../../docs/operators.md"
	want, _ := invoke(t, exitDone, "ops", "--markdown")
	wantWords(t, want, "| MatMul | 1 | tuned | tuned |", "| Reshape | 1 | view | view |", "| Loop | 1 | control | control |",
		"| Attention | 23 | expanded | expanded |", "| CastMap | 1 | reference | reference |")
	if *updateOperators {
		write(page, []byte(want))
	}
	if strings.ReplaceAll(string(ops.Must(os.ReadFile(page))), "\r\n", "\n") != want {
		t.Error("docs/operators.md is stale: run go generate ./cmd/internal/command")
	}
}
