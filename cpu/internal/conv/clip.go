package conv

import "math"

// tapRun is count windows along an axis, from out on, which take so many taps from tap on.
type tapRun struct{ out, count, tap, taps int }

// runsInside groups an axis's windows by the taps that lie inside the image.
func (a Axis) runsInside() (runs []tapRun) {
	for out := range a.Out {
		tap, taps := a.taps(out, 0, a.In)
		if taps == 0 {
			tap = 0
		}
		if last := len(runs) - 1; last >= 0 && runs[last].tap == tap && runs[last].taps == taps {
			runs[last].count++
		} else {
			runs = append(runs, tapRun{out, 1, tap, taps})
		}
	}
	return runs
}

// clip returns the runs of each axis: one of all taps, or those of runsInside where so many taps read
// only padding that leaving them out pays. Neither batch nor threads count, so they change no result.
func clip(s Shape, depth int) (best [3][]tapRun) {
	const (
		leastDepth = 128  // of the product, for its results to be worth moving
		fetchRows  = 16   // each region fetches its weights, which takes as long as so many rows
		margin     = 1.05 // by which clipping an axis must pay
	)
	var choices [3][2][]tapRun
	for i, a := range s.axes() {
		whole := []tapRun{{0, a.Out, 0, a.Kernel}}
		if choices[i] = [2][]tapRun{whole, whole}; depth >= leastDepth && (a.Pad > 0 || a.reach()-a.Pad > a.In) {
			choices[i][1] = a.runsInside()
		}
	}
	least := math.Inf(1)
	for clipped := range 1 << len(choices) {
		var runs [3][]tapRun
		products, fetches, handicap := 1.0, 1.0, 1.0
		for i := range runs {
			var multiplied, fetched int
			runs[i] = choices[i][clipped>>i&1]
			for _, run := range runs[i] {
				multiplied, fetched = multiplied+run.count*run.taps, fetched+run.taps
			}
			if products, fetches = products*float64(multiplied), fetches*float64(fetched); clipped>>i&1 != 0 {
				handicap *= margin
			}
		}
		if cost := (products + fetchRows*fetches) * handicap; cost < least {
			best, least = runs, cost
		}
	}
	return best
}
