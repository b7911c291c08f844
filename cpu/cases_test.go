package cpu_test

import (
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/devicetest"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/tensor"
)

func TestEveryFamilyMatchesTheReference(t *testing.T) {
	for i, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			devicetest.Run(t, fenced.Device(cpu.At(level)), devicetest.Options{FirstSeed: uint64(100 * i), Device: device.Options{Threads: 1 + i%3}})
		})
	}
}

func TestFloat16MatchesTheReference(t *testing.T) {
	devicetest.Run(t, fenced.Device(cpu.At(isa.Available()[0])), devicetest.Options{Float: tensor.Float16, Seeds: 12})
}

func TestErrorsStayLocal(t *testing.T) {
	for i, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			devicetest.RunLocality(t, cpu.At(level), devicetest.Options{FirstSeed: uint64(100 * i), Seeds: 12, Device: device.Options{Threads: 2}})
		})
	}
}

func TestEdgesOfTheSemantics(t *testing.T) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) { devicetest.RunEdges(t, cpu.At(level)) })
	}
}

func TestReducedPrecisionMatchesTheReference(t *testing.T) {
	for i, level := range isa.Available()[1:] {
		t.Run(level.String(), func(t *testing.T) {
			options := devicetest.Options{FirstSeed: uint64(700 + 100*i), Seeds: 12, Device: device.Options{Threads: 2, Precision: device.TF32}}
			devicetest.Run(t, fenced.Device(cpu.At(level)), options)
			if options.Device.Precision, options.InBFloat16 = device.FP16, true; level == isa.AVX512 && isa.HasAMX() {
				devicetest.Run(t, fenced.Device(cpu.At(level)), options)
			}
		})
	}
}
