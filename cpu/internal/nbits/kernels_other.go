//go:build !amd64 && !arm64

package nbits

import "github.com/kiln/kiln/internal/host/isa"

var (
	hasDotProducts bool
	kernelSets     map[isa.Level]map[int]kernelSet
	dotFamilies    map[isa.Level]map[int]*family
)
