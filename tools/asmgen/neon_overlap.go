package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() { neonFamilies["overlap"] = neonFindOverlap }

func neonFindOverlap() {
	args, b := neonFunction("overlap", "query"), batch{neon, 1}
	box := make([]value, boxValues)
	for i := range box {
		box[i] = value{arm.Broadcast(args.field("box").Offset(4 * i))}
	}
	threshold, zero, one := value{arm.Broadcast(args.field("threshold"))}, b.bits(0), b.bits(1)
	shelf, done := args.word("shelves"), arm.NewLabel()
	arm.Repeat(args.word("count"), func() {
		found := zero
		for first := 0; first < shelfBoxes; first += neon.lanes {
			found = b.or(found, overlapMask(b, box, threshold, zero, one, func(i int) value {
				return value{arm.LoadVector(arm64.At(shelf, 4*(i*shelfBoxes+first)))}
			}))
		}
		arm.StoreLow(arm.Vector(arm64.SumLanes, found[0]), args.field("found"), 8)
		arm.Zero(args.word("found"))(done)
		arm.Advance(shelf, 4*boxValues*shelfBoxes)
	})
	arm.Place(done)
}
