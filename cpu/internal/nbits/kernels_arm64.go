package nbits

import (
	"golang.org/x/sys/cpu"

	"github.com/kiln/kiln/internal/host/isa"
)

var hasDotProducts = cpu.ARM64.HasASIMDDP

var kernelSets = map[isa.Level]map[int]kernelSet{
	isa.NEON: {
		4: {floats: &family{prepareFloatsNEON, floatRecord, [...]func(*tileArgs){float4x1NEON, float4x2NEON, float4x3NEON, float4x4NEON}}, expand: expand4NEON},
		8: {floats: &family{prepareFloatsNEON, floatRecord, [...]func(*tileArgs){float8x1NEON, float8x2NEON, float8x3NEON, float8x4NEON}}, expand: expand8NEON},
	},
}

var dotFamilies = map[isa.Level]map[int]*family{
	isa.NEON: {
		4: {prepareBytesNEON, byteRecord, [...]func(*tileArgs){dot4x1NEON, dot4x2NEON, dot4x3NEON, dot4x4NEON}},
		8: {prepareBytesNEON, byteRecord, [...]func(*tileArgs){dot8x1NEON, dot8x2NEON, dot8x3NEON, dot8x4NEON}},
	},
}
