package nbits

import (
	"golang.org/x/sys/cpu"

	"github.com/kiln/kiln/internal/host/isa"
)

var hasDotProducts = cpu.X86.HasAVX512VNNI

var kernelSets = map[isa.Level]map[int]kernelSet{
	isa.AVX2: {
		4: {
			floats: &family{prepareFloatsAVX2, floatRecord, [...]func(*tileArgs){float4x1AVX2, float4x2AVX2, float4x3AVX2, float4x4AVX2}},
			bytes:  &family{prepareBytesAVX2, byteRecord, [...]func(*tileArgs){int4x1AVX2, int4x2AVX2, int4x3AVX2, int4x4AVX2}},
			expand: expand4AVX2,
		},
		8: {
			floats: &family{prepareFloatsAVX2, floatRecord, [...]func(*tileArgs){float8x1AVX2, float8x2AVX2, float8x3AVX2, float8x4AVX2}},
			bytes:  &family{prepareBytesAVX2, byteRecord, [...]func(*tileArgs){int8x1AVX2, int8x2AVX2, int8x3AVX2, int8x4AVX2}},
			expand: expand8AVX2,
		},
		tabled: {
			floats: &family{prepareFloatsAVX2, floatRecord, [...]func(*tileArgs){table4x1AVX2, table4x2AVX2, table4x3AVX2, table4x4AVX2}},
			expand: expandTable4AVX2,
		},
	},
	isa.AVX512: {
		4: {
			floats: &family{prepareFloatsAVX2, floatRecord, [...]func(*tileArgs){float4x1AVX512, float4x2AVX512, float4x3AVX512, float4x4AVX512}},
			bytes:  &family{prepareBytesAVX2, byteRecord, [...]func(*tileArgs){int4x1AVX512, int4x2AVX512, int4x3AVX512, int4x4AVX512}},
			expand: expand4AVX512,
		},
		8: {
			floats: &family{prepareFloatsAVX2, floatRecord, [...]func(*tileArgs){float8x1AVX512, float8x2AVX512, float8x3AVX512, float8x4AVX512}},
			bytes:  &family{prepareBytesAVX2, byteRecord, [...]func(*tileArgs){int8x1AVX512, int8x2AVX512, int8x3AVX512, int8x4AVX512}},
			expand: expand8AVX512,
		},
		tabled: {
			floats: &family{prepareFloatsAVX2, floatRecord, [...]func(*tileArgs){table4x1AVX512, table4x2AVX512, table4x3AVX512, table4x4AVX512}},
			expand: expandTable4AVX512,
		},
	},
}

var dotFamilies = map[isa.Level]map[int]*family{
	isa.AVX512: {
		4: {prepareBytesAVX2, byteRecord, [...]func(*tileArgs){dot4x1AVX512, dot4x2AVX512, dot4x3AVX512, dot4x4AVX512}},
		8: {prepareBytesAVX2, byteRecord, [...]func(*tileArgs){dot8x1AVX512, dot8x2AVX512, dot8x3AVX512, dot8x4AVX512}},
	},
}
