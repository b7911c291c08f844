//go:build !nocuda

package command

import (
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/exec/device"
)

func openCUDA(ordinal int) (device.Device, error) {
	gpu, err := cuda.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return device.From(gpu), nil
}

func openPrecompiler(card string) (precompiler, error) {
	p, err := cuda.OpenPrecompiler(card)
	if err != nil {
		return nil, err
	}
	return device.From(p).(precompiler), nil
}

func describeCUDA() string { return cuda.Describe() }
