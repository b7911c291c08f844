package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() {
	neonFamilies["vector"] = func() {
		for _, p := range primitives {
			p.emitNEON()
		}
		neonTransposeSquares()
	}
}

// neonUnrolled vectors give a row's total the 16 lanes that package rowwise counts on for accuracy.
const neonUnrolled = 4

// neonSweeper is a primitive on its way along a row.
type neonSweeper struct {
	primitive
	dst      arm64.X
	at, step []arm64.X // of each operand
	totals   value
}

func (p primitive) emitNEON() {
	s, args := neonSweeper{primitive: p}, neonFunction(p.name, "Args")
	for i := range p.operands {
		s.step = append(s.step, arm.Shifted(arm.Load(args.field("In").Offset(i*operandSize+operandStep)), 2))
	}
	row := arm.Copy(0)
	rowOf := func(operand arm64.Mem) arm64.X {
		return arm.Indexed(arm.Load(operand), row, arm.Load(operand.Offset(operandRow)))
	}
	arm.WhileRoom(row, 1, args.field("Rows"), func() {
		for i, step := range s.step {
			at := rowOf(args.field("In").Offset(i * operandSize))
			s.at = append(s.at, at)
			// One value for the whole row is spread over a vector on the stack, which the loop rereads.
			arm.If(arm.Zero(step), func() {
				splat := arm.Broadcast(arm64.At(at, 0))
				arm.Set(at, arm.Local())
				arm.StoreVector(splat, arm64.At(at, 0))
			})
		}
		if p.stores {
			s.dst = rowOf(args.field("Dst"))
		}
		if p.fold != nil {
			s.totals = neonFilled(1, neonUnrolled, p.fold.identity)[0]
		}
		left := args.word("Cols")
		for _, size := range []int{neonUnrolled, 1} {
			arm.Consume(left, size*neon.lanes, func() { s.vectors(size, nil) })
		}
		arm.If(arm.NonZero(left), func() { s.vectors(1, left) })
		if p.fold != nil {
			arm.StoreLow(s.total(), arm64.At(arm.Sum(args.word("Totals"), arm.Shifted(row, 2)), 0), 4)
		}
	})
}

// vectors computes the next few vectors of the row. lanes, if not nil, is how much of the one vector exists.
func (s *neonSweeper) vectors(size int, lanes arm64.X) {
	b, operands := batch{neon, size}, make([]value, s.operands)
	for range size {
		for i, at := range s.at {
			operands[i] = append(operands[i], arm.LoadLanes(arm64.At(at, 0), lanes))
			arm.Advance(at, s.step[i])
		}
	}
	result := s.formula(b, operands)
	if s.stores {
		for v, x := range result {
			arm.StoreLanes(x, neonVector(s.dst, v), lanes)
		}
		arm.Advance(s.dst, size*neon.bytes())
	}
	if s.fold == nil {
		return
	}
	if lanes != nil {
		exists := arm.Vector(arm64.GreaterInteger, arm.Vector(arm64.SpreadInteger, lanes), arm.Constant([4]uint32{0, 1, 2, 3}))
		result = neonUpdated(arm64.Select, value{exists}, result, b.number(s.fold.identity))
	}
	for v, total := range s.fold.combine(b, s.totals[:size], result) {
		arm.SetVector(s.totals[v], total)
	}
}

// total folds the running totals into the first lane.
func (s *neonSweeper) total() arm64.V {
	total := s.totals
	for n := len(total) / 2; n > 0; n /= 2 {
		total = s.fold.combine(batch{neon, n}, total[:n], total[n:])
	}
	for _, rotate := range []arm64.Form{arm64.RotateTwo, arm64.RotateOne} {
		total = s.fold.combine(batch{neon, 1}, total, neonEach(rotate, total, total))
	}
	return total[0]
}

// neonTransposeSquares emits a copy whose source is dense down its columns, in squares of 4 by 4.
func neonTransposeSquares() {
	args := neonFunction("transpose", "Args")
	srcStep, dstRow := arm.Load(args.field("In").Offset(operandStep)), arm.Load(args.field("Dst").Offset(operandRow))
	row := arm.Copy(0)
	arm.WhileRoom(row, neon.lanes, args.field("Rows"), func() {
		src, dst := arm.Sum(args.word("In"), arm.Shifted(row, 2)), arm.Indexed(args.word("Dst"), row, dstRow)
		arm.Consume(args.word("Cols"), neon.lanes, func() {
			columns, to := make([]arm64.V, neon.lanes), arm.Copy(dst)
			for c := range columns {
				columns[c] = arm.LoadVector(arm64.At(src, 0))
				arm.Advance(src, srcStep)
			}
			for _, line := range arm.Transpose(columns) {
				arm.StoreVector(line, arm64.At(to, 0))
				arm.Advance(to, dstRow)
			}
			arm.Advance(dst, neon.bytes())
		})
	})
}
