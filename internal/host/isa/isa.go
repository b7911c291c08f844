// Package isa says which vector instructions the CPU kernels may use.
//
// A Level is a plain value that is handed to each kernel, not process state,
// so one test process can run every level that its machine has.
package isa

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/cpu"
)

// Level is an instruction set. Levels are ordered by vector width.
type Level uint8

// The levels. A kernel with no assembly for a level runs its portable Go form.
const (
	Generic Level = iota // portable Go
	NEON                 // arm64 Advanced SIMD
	AVX2                 // AVX2 with FMA
	AVX512               // AVX-512 F, DQ, BW and VL
)

// EnvVar names the environment variable that caps the level.
const EnvVar = "KILN_CPU"

var names = []string{Generic: "generic", NEON: "neon", AVX2: "avx2", AVX512: "avx512"}

// String returns the level's name, as KILN_CPU spells it.
func (l Level) String() string { return names[l] }

// Available lists the levels that this machine can run, narrowest first.
func Available() []Level {
	levels := []Level{Generic}
	switch x := &cpu.X86; {
	case runtime.GOARCH == "arm64":
		levels = append(levels, NEON)
	case runtime.GOARCH == "amd64" && x.HasAVX2 && x.HasFMA:
		levels = append(levels, AVX2)
		if x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512BW && x.HasAVX512VL {
			levels = append(levels, AVX512)
		}
	}
	return levels
}

// Detect returns the widest available level that KILN_CPU allows.
func Detect() (Level, error) { return choose(Available(), os.Getenv(EnvVar)) }

func choose(available []Level, limit string) (Level, error) {
	if limit == "" {
		return slices.Max(available), nil
	}
	widest := slices.Index(names, limit)
	if widest < 0 {
		return Generic, fmt.Errorf("%s=%q: want avx512, avx2, neon or generic", EnvVar, limit)
	}
	best := Generic
	for _, level := range available {
		if int(level) <= widest {
			best = level
		}
	}
	return best, nil
}
