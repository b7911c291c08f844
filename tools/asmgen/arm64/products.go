package arm64

func onDoubles(name string, bits uint32) Form { return Form{name + " vD.2d, vN.2d, vM.2d", bits} }

// The forms that convolutions and the products of other types than float32 need.
var (
	// PickBytes gives the bytes of the first operand that those of the second name.
	PickBytes = Form{"tbl vD.16b, {vN.16b}, vM.16b", 0x4e000000}

	SubtractFloat64 = onDoubles("fsub", 0x4ee0d400)
	SpreadFloat64   = Form{"dup vD.2d, vN.d[0]", 0x4e080400}

	// These are for Update.
	AddFloat64Product = onDoubles("fmla", 0x4e60cc00)
	AddInt32Product   = onFloats("mla", 0x4ea09400)
)
