package main

import (
	"errors"

	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/device"
)

// deviceFlag is the value of --device.
type deviceFlag struct{}

func (*deviceFlag) Type() string { return "NAME" }

func (*deviceFlag) String() string { return "cpu" }

func (*deviceFlag) Set(name string) error {
	if name != "cpu" {
		return errors.New("want cpu")
	}
	return nil
}

// open returns the chosen device.
func (*deviceFlag) open() (device.Device, error) { return cpu.New() }
