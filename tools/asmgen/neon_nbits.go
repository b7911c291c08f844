package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["nbits"] = func() {
		for _, bits := range []int{4, 8} {
			for rows := 1; rows <= nbitsRows; rows++ {
				newNeonNbitsTile("float", bits, rows).onFloats()
				newNeonNbitsTile("dot", bits, rows).onDots()
			}
			newNeonNbitsTile("expand", bits, 0).expand()
		}
		neonPrepareFloats()
		neonPrepareBytes()
	}
}

const neonNbitsVectors = 4

type neonNbitsTile struct {
	neonArgs
	bits, rows int
	weights    arm64.X
}

func newNeonNbitsTile(kind string, bits, rows int) neonNbitsTile {
	args := neonFunction(nbitsName(kind, bits, rows), "tileArgs")
	return neonNbitsTile{args, bits, rows, args.word("weights")}
}

func (k neonNbitsTile) eachBlock(body func(header arm64.X)) {
	arm.Repeat(k.word("blocks"), func() {
		header := arm.Copy(k.weights)
		arm.Prefetch(arm64.At(header, nbitsPrefetch), arm64.ForLoad)
		arm.Advance(k.weights, k.word("headerBytes"))
		body(header)
	})
}

// eachWord emits one step, and tells body where in it each row of words starts.
func (k neonNbitsTile) eachWord(body func(position int, words []arm64.V)) {
	count := nbitsStep * k.bits / 32
	for row := range count {
		arm.Prefetch(arm64.At(k.weights, row*lineBytes+nbitsPrefetch), arm64.ForLoad)
		words := make([]arm64.V, neonNbitsVectors)
		for v := range words {
			words[v] = arm.LoadVector(neonVector(k.weights, row*neonNbitsVectors+v))
		}
		body(row*32/k.bits, words)
	}
	arm.Advance(k.weights, count*lineBytes)
}

func (k neonNbitsTile) zeroPoints(header arm64.X) []arm64.V {
	zeros, kind, shared := neon.vecs(neonNbitsVectors), k.word("zeros"), arm.Broadcast(k.field("zero"))
	for _, zero := range zeros {
		arm.SetVector(zero, shared)
	}
	arm.If(arm.NonZero(kind), func() {
		arm.IfElse(arm.Equal(kind, wholeZeros), func() {
			for v, zero := range zeros {
				shorts := arm.Vector(arm64.WidenBytes, arm.LoadLow(neonVector(header, neonNbitsVectors).Offset(4*v), 4))
				arm.Into(arm64.FromIntegers, zero, arm.Vector(arm64.WidenLowShorts, shorts))
			}
		}, func() {
			for v, zero := range zeros {
				arm.SetVector(zero, arm.LoadVector(neonVector(header, neonNbitsVectors+v)))
			}
		})
	})
	return zeros
}

// multiply is nbitsTile.multiply. The step sees each weight lowered by an offset.
func (k neonNbitsTile) multiply(record, copies int, offset float32, step func(a arm64.X, sums [][]arm64.V)) {
	results := []arm64.X{k.word("c")}
	for len(results) < k.rows {
		results = append(results, arm.Sum(results[len(results)-1], k.word("cStride")))
	}
	arm.Repeat(k.word("panels"), func() {
		zero := neonBits(0)
		for i := range k.rows * neonNbitsVectors {
			arm.StoreVector(zero, neonVector(results[i/neonNbitsVectors], i%neonNbitsVectors))
		}
		records := k.word("records")
		k.eachBlock(func(header arm64.X) {
			arm.Repeat(k.word("groups"), func() {
				sums, a := make([][]arm64.V, k.rows*copies), arm.Sum(records, recordData)
				for i := range len(sums) * neonNbitsVectors {
					sums[i/neonNbitsVectors] = append(sums[i/neonNbitsVectors], neonBits(0))
				}
				arm.Repeat(k.word("steps"), func() {
					step(a, sums)
					arm.Advance(a, (record-recordData)/2)
				})
				zeros := k.zeroPoints(header)
				if offset != 0 {
					lower := neon.constant(offset)
					for _, zero := range zeros {
						arm.Into(arm64.Sub, zero, zero, lower)
					}
				}
				for row, c := range results {
					for other := row + k.rows; other < len(sums); other += k.rows {
						sums[row] = neonEach(arm64.Add, sums[row], sums[other])
					}
					k.addGroup(c, header, arm64.At(records, row*record), record == byteRecord, sums[row], zeros)
				}
				arm.Advance(records, k.rows*record)
			})
		})
		for _, c := range results {
			arm.Advance(c, lineBytes)
		}
	})
}

// addGroup takes the zero points off one row's sums, scales them and adds them to its result.
func (neonNbitsTile) addGroup(c, header arm64.X, record arm64.Mem, whole bool, sums, zeros []arm64.V) {
	total := arm.Broadcast(record.Offset(recordSum))
	var scale arm64.V
	if whole {
		scale = arm.Broadcast(record.Offset(recordScale))
	}
	for v, sum := range sums {
		if whole {
			arm.Into(arm64.FromIntegers, sum, sum)
		}
		arm.Update(arm64.SubProduct, sum, total, zeros[v])
		if whole {
			arm.Into(arm64.Mul, sum, sum, scale)
		}
		result := arm.LoadVector(neonVector(c, v))
		arm.Update(arm64.AddProduct, result, sum, arm.LoadVector(neonVector(header, v)))
		arm.StoreVector(result, neonVector(c, v))
	}
}

func (k neonNbitsTile) activations(a arm64.X, record, offset int) []arm64.V {
	x := make([]arm64.V, k.rows)
	for row := range x {
		x[row] = arm.LoadVector(arm64.At(a, row*record+offset))
	}
	return x
}

func (k neonNbitsTile) onFloats() {
	perHalf, copies := 16/k.bits, 1
	if k.rows == 1 {
		copies = 2
	}
	masks := make([]arm64.V, perHalf)
	for i := range masks {
		masks[i] = neonBits((1<<k.bits - 1) << (i * k.bits))
	}
	k.multiply(floatRecord, copies, 0, func(a arm64.X, sums [][]arm64.V) {
		k.eachWord(func(position int, words []arm64.V) {
			var x []arm64.V
			for i := range 2 * perHalf {
				if i%neon.lanes == 0 {
					x = k.activations(a, floatRecord, 4*(position+i))
				}
				for v, word := range words {
					if i == perHalf {
						arm.Into(arm64.ShiftDown(16), word, word)
					}
					level := arm.Vector(arm64.FromIntegers, arm.Vector(arm64.And, word, masks[i%perHalf]))
					for row := range x {
						arm.Update(arm64.AddProductByLane(i%neon.lanes), sums[row+i%copies*k.rows][v], level, x[row])
					}
				}
			}
		})
	})
}

// onDots multiplies signed bytes, so it lowers 8-bit weights by 128.
func (k neonNbitsTile) onDots() {
	form, mask, offset := arm64.And, uint32(0x0f0f0f0f), float32(0)
	if k.bits == 8 {
		form, mask, offset = arm64.Xor, 0x80808080, 128
	}
	masks := neonBits(mask)
	k.multiply(byteRecord, 1, offset, func(a arm64.X, sums [][]arm64.V) {
		x := k.activations(a, byteRecord, 0)
		k.eachWord(func(position int, words []arm64.V) {
			for half := range 8 / k.bits {
				for v, word := range words {
					if half == 1 {
						arm.Into(arm64.ShiftDown(4), word, word)
					}
					levels := arm.Vector(form, word, masks)
					for row := range x {
						arm.Update(arm64.AddQuadsByLane(position/4+half), sums[row][v], levels, x[row])
					}
				}
			}
		})
	})
}

func (k neonNbitsTile) expand() {
	c, mask := k.word("c"), neonBits(1<<k.bits-1)
	k.eachBlock(func(header arm64.X) {
		zeros, scales := k.zeroPoints(header), make([]arm64.V, neonNbitsVectors)
		for v := range scales {
			scales[v] = arm.LoadVector(neonVector(header, v))
		}
		arm.Repeat(k.word("groups"), func() {
			arm.Repeat(k.word("steps"), func() {
				k.eachWord(func(position int, words []arm64.V) {
					for i := range 32 / k.bits {
						for v, word := range words {
							if i > 0 {
								arm.Into(arm64.ShiftDown(uint32(k.bits)), word, word)
							}
							level := arm.Vector(arm64.FromIntegers, arm.Vector(arm64.And, word, mask))
							weight := arm.Vector(arm64.Mul, arm.Vector(arm64.Sub, level, zeros[v]), scales[v])
							arm.StoreVector(weight, neonVector(c, (position+i)*neonNbitsVectors+v))
						}
					}
				})
				arm.Advance(c, nbitsStep*lineBytes)
			})
		})
	})
}

// neonAcrossLanes combines the lanes of a vector, and returns the result in all of them.
func neonAcrossLanes(combine arm64.Form, x arm64.V) arm64.V {
	x = arm.Vector(combine, x, arm.Vector(arm64.RotateTwo, x, x))
	return arm.Vector(combine, x, arm.Vector(arm64.RotateOne, x, x))
}

// neonLoadStep reads the activations of one step, and moves past them.
func neonLoadStep(src arm64.X) value {
	x := make(value, nbitsStep/neon.lanes)
	for i := range x {
		x[i] = arm.LoadVector(neonVector(src, i))
	}
	arm.Advance(src, 4*nbitsStep)
	return x
}

// neonFold combines the four vectors of a step into a running one.
func neonFold(combine arm64.Form, into arm64.V, x value) {
	pairs := neonEach(combine, x[:2], x[2:])
	arm.Into(combine, into, into, arm.Vector(combine, pairs[0], pairs[1]))
}

// neonFillRecords is fillRecords, but that step returns what is to be summed.
func neonFillRecords(args neonArgs, src, record arm64.X, size int, step func(to arm64.X, x value) value, finish func()) {
	arm.Repeat(args.word("groups"), func() {
		sum, to := neonBits(0), arm.Sum(record, recordData)
		arm.Repeat(args.word("steps"), func() {
			neonFold(arm64.Add, sum, step(to, neonLoadStep(src)))
			arm.Advance(to, size*nbitsStep)
		})
		arm.StoreLow(neonAcrossLanes(arm64.Add, sum), arm64.At(record, recordSum), 4)
		finish()
		arm.Advance(record, args.word("stride"))
	})
}

func neonPrepareFloats() {
	args := neonFunction("prepareFloats", "rowArgs")
	src, record, factors := args.word("src"), args.word("records"), arm.LoadVector(args.field("factors"))
	arm.Repeat(args.word("blocks"), func() {
		neonFillRecords(args, src, record, 4, func(to arm64.X, x value) value {
			for i := range x {
				arm.StoreVector(arm.Vector(arm64.Mul, x[i], factors), neonVector(to, i))
			}
			return x
		}, func() {})
	})
}

func neonPrepareBytes() {
	args := neonFunction("prepareBytes", "rowArgs")
	src, record, order := args.word("src"), args.word("records"), arm.LoadVector(args.field("order"))
	magnitude, top := neonBits(signBit-1), neon.constant(127)
	arm.Repeat(args.word("blocks"), func() {
		peaks, at := neon.constant(nbitsLeastPeak), arm.Copy(src)
		arm.Repeat(args.word("groups"), func() {
			arm.Repeat(args.word("steps"), func() {
				neonFold(arm64.Max, peaks, neonEach(arm64.And, neonLoadStep(at), value{magnitude, magnitude, magnitude, magnitude}))
			})
		})
		peak := neonAcrossLanes(arm64.Max, peaks)
		factor, scale := arm.Vector(arm64.Div, top, peak), arm.Vector(arm64.Div, peak, top)
		neonFillRecords(args, src, record, 1, func(to arm64.X, x value) value {
			x = neonEach(arm64.RoundToEven, neonEach(arm64.Mul, x, value{factor, factor, factor, factor}))
			whole := neonEach(arm64.Truncate, x)
			bytes := arm.Vector(arm64.LowerBytes, arm.Vector(arm64.LowerShorts, whole[0], whole[1]), arm.Vector(arm64.LowerShorts, whole[2], whole[3]))
			arm.StoreVector(arm.Vector(arm64.PermuteBytes, bytes, order), arm64.At(to, 0))
			return x
		}, func() { arm.StoreLow(scale, arm64.At(record, recordScale), 4) })
	})
}
