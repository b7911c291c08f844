package arm64

import "fmt"

// The forms on integers for Vector.
var (
	AddIntegers     = onFloats("add", 0x4ea08400)
	AddNeighbours   = onFloats("addp", 0x4ea0bc00)
	AddBytes        = onBits("add", 0x4e208400)
	MaxBytes        = onBits("umax", 0x6e206400)
	EvenBytes       = onBits("uzp1", 0x4e001800)
	EvenShorts      = Form{"uzp1 vD.8h, vN.8h, vM.8h", 0x4e401800}
	ToIntegers      = onOne("fcvtns", 0x4e21a800)
	MaxNumber       = onFloats("fmaxnm", 0x4e20c400) // a quiet NaN loses
	SpreadFirstByte = Form{"dup vD.16b, vN.b[0]", 0x4e010400}
	WidenHighBytes  = Form{"uxtl2 vD.8h, vN.16b", 0x6f08a400}
	MulLowBytes     = Form{"smull vD.8h, vN.8b, vM.8b", 0x0e20c000}
	MulHighBytes    = Form{"smull2 vD.8h, vN.16b, vM.16b", 0x4e20c000}
	SumBytePairs    = Form{"saddlp vD.8h, vN.16b", 0x4e202800}
	SumLanes        = Form{"addv sD, vN.4s", 0x4eb1b800}
)

// The forms on integers for Update.
var (
	SubIntegerProduct = onFloats("mls", 0x6ea09400)
	AddShortPairs     = Form{"sadalp vD.4s, vN.8h", 0x4e606800}
	AddLowProducts    = Form{"smlal vD.4s, vN.4h, vM.4h", 0x0e608000}
	AddHighProducts   = Form{"smlal2 vD.4s, vN.8h, vM.8h", 0x4e608000}
)

// AddDotsByLane adds to each lane the dot product of its four signed bytes with those in one lane
// of the second operand. It needs the dot product extension.
func AddDotsByLane(lane int) Form {
	return Form{fmt.Sprintf("sdot vD.4s, vN.16b, vM.4b[%d]", lane), 0x4f80e000 | uint32(lane&1)<<21 | uint32(lane>>1)<<11}
}

// SpreadLane copies one lane to all four.
func SpreadLane(lane int) Form {
	return Form{fmt.Sprintf("dup vD.4s, vN.s[%d]", lane), spreadFirst.bits | uint32(lane)<<19}
}
