//go:build !cu && linux && (amd64 || arm64)

package gorgoniacu_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/kiln/kiln/cuda/internal/standin"
)

func TestMain(m *testing.M) { standin.Main(m) }

// Importing cu ends a program that has no driver, so there the tagged tests must start on the stand-in.
func TestTheTaggedTestPassesOnTheStandIn(t *testing.T) {
	binary := os.Getenv("KILN_CU_TESTS")
	if binary == "" {
		t.Skip("skipped, needs KILN_CU_TESTS to name this package's tests, built with the tag cu")
	}
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		if s.Major != 12 {
			t.Skip("skipped, since cu does not build with CUDA 13")
		}
		const name = "TestBreaksNoRuleInTheCallersContext"
		output, err := exec.CommandContext(t.Context(), binary, "-test.v", "-test.run="+name).CombinedOutput()
		if err != nil || !bytes.Contains(output, []byte("--- PASS: "+name+"/")) {
			t.Errorf("%v\n%s", err, output)
		}
	})
}
