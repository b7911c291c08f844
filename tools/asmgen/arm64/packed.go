package arm64

import "fmt"

// The forms for Vector that take packed numbers apart, and put them together.
var (
	Truncate     = onOne("fcvtzs", 0x4ea1b800)
	LowerShorts  = Form{"uzp1 vD.8h, vN.8h, vM.8h", 0x4e401800} // the low half of each lane of two vectors
	LowerBytes   = onBits("uzp1", 0x4e001800)
	PermuteBytes = Form{"tbl vD.16b, {vN.16b}, vM.16b", 0x4e000000}

	ZipLowBytes   = onBits("zip1", 0x4e003800)
	ZipHighBytes  = onBits("zip2", 0x4e007800)
	ZipLowShorts  = Form{"zip1 vD.8h, vN.8h, vM.8h", 0x4e403800}
	ZipHighShorts = Form{"zip2 vD.8h, vN.8h, vM.8h", 0x4e407800}
)

// ShiftDown moves the bits of each lane towards the low end, and fills with zeros.
func ShiftDown(bits uint32) Form {
	return Form{fmt.Sprintf("ushr vD.4s, vN.4s, #%d", bits), 0x6f000400 | (64-bits)<<16}
}

// AddQuadsByLane is a form for Update. It adds to each lane the products of its four signed bytes
// of the first operand with the four in one lane of the second. It needs the dot product extension.
func AddQuadsByLane(lane int) Form {
	return Form{fmt.Sprintf("sdot vD.4s, vN.16b, vM.4b[%d]", lane), 0x4f80e000 | uint32(lane&1)<<21 | uint32(lane>>1)<<11}
}
