//go:build nocuda

package command

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/exec/device"
)

var errNoCUDA = errors.New("this kiln was built with -tags nocuda: build it without to use a GPU")

func openCUDA(int) (device.Device, error) { return nil, errNoCUDA }

func openPrecompiler(string) (precompiler, error) { return nil, errNoCUDA }

func describeCUDA() string { return fmt.Sprintf("%-9s %v\n", "cuda", errNoCUDA) }
