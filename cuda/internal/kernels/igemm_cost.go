package kernels

// The kinds of work that a product's time is made of. Those "in turn" count once for each wave of
// blocks, because resident blocks hide each other's waits. The others count for every block of the
// busiest multiprocessor.
const (
	workLaunch       = iota
	workSplit        // 1 if k is split
	workShare        // blocks that share a tile, if so
	workCrowding     // 1 if the next kernel has no room to start early
	workWave         // in turn
	workWarpStep     // in turn
	workGroupStep    // in turn
	workRoundTrip    // to memory, in turn
	workRowCopy      // 128 bytes into shared memory
	workScalarSum    // one step of one sum
	workWarpSum      // likewise
	workRounding     // one step of one row, to tf32
	workGroupSum     // as workScalarSum
	workResult       // one sum through shared memory
	workSend         // likewise, to another block
	workIssue        // one chunk that a thread copies, in turn
	workByte         // of the operands and the result, for each multiprocessor
	workBlasLaunch   // the rest are cuBLASLt's
	workBlasDepth    // steps of k
	workBlasSum      // as workScalarSum
	workBlasExactSum // likewise, without tensor cores
	workBlasByte     // as workByte
	workSecondLaunch // to arrange an operand, or for an epilogue that cuBLASLt cannot apply
	workSecondByte
	workKinds
)

// productWork is an amount of each kind of work.
type productWork [workKinds]float64

// workPrices are estimates, in nanoseconds on an H100. TestFitProductCosts fits them to measured times.
var workPrices = productWork{
	workLaunch: 1200, workSplit: 400, workShare: 50, workCrowding: 300, workWave: 700, workWarpStep: 30, workGroupStep: 200,
	workRoundTrip: 250, workRowCopy: 1.5, workScalarSum: 0.2, workWarpSum: 0.022, workRounding: 0.5, workGroupSum: 0.008,
	workResult: 0.06, workSend: 0.1, workIssue: 4, workByte: 0.02,
	workBlasLaunch: 3500, workBlasDepth: 80, workBlasSum: 0.024, workBlasByte: 0.02,
	workBlasExactSum: 0.17, // 32 multiply-adds, at five sixths of the 128 that a multiprocessor does in a cycle
	workSecondLaunch: 1500, workSecondByte: 0.04,
}

func (w productWork) nanoseconds() (total float64) {
	for kind, amount := range w {
		total += amount * workPrices[kind]
	}
	return total
}

// bytesEach is a multiprocessor's share of a number of elements.
func (s *session) bytesEach(p productSize, elements int) float64 {
	return float64(p.groups) * float64(elements*p.dtype.Size()) / float64(s.card.Multiprocessors)
}

func (s *session) tilingWork(p productSize, t tiling) (w productWork) {
	shared := s.sharedBytes(p, t)
	processors := s.card.Multiprocessors
	if s.clusterOf(t) > 2 { // a cluster lies within one group of multiprocessors, which leaves some over
		processors -= processors / 11
	}
	perProcessor := ceilDiv(t.tiles(p)*t.split, processors)
	resident := min(t.resident, s.card.SharedPerBlock/shared)
	blocks, waves, steps := float64(perProcessor), float64(ceilDiv(perProcessor, resident)), float64(ceilDiv(p.steps(), t.split))
	sums := blocks * steps * float64(t.m*t.n)

	w[workLaunch], w[workWave] = 1, waves
	if t.split > 1 {
		w[workSplit], w[workShare], w[workSend] = 1, float64(t.split), blocks*float64(t.m*t.n)
	}
	if t.split > s.clusterOf(t) {
		w[workSecondLaunch] = 1
	}
	if 2*perProcessor > resident {
		w[workCrowding] = 1
	}
	w[workRoundTrip] = waves * max(steps/float64(t.stages-1)-1, 0)
	w[workIssue] = waves * steps * float64(8*(t.m+t.n)/t.threads())
	w[workRowCopy] = blocks * steps * float64(t.m+t.n)
	w[workResult] = blocks * float64(t.m*t.n)
	w[workByte] = s.bytesEach(p, p.n*p.k+p.m*p.n)
	switch t.unit {
	case scalarFMA:
		w[workWarpStep], w[workScalarSum] = waves*steps, sums
	case warpMMA:
		w[workWarpStep], w[workWarpSum] = waves*steps, sums
	case warpgroupMMA:
		w[workGroupStep], w[workGroupSum] = waves*steps, sums
	}
	if t.unit != scalarFMA && p.dtype.Size() == 4 {
		w[workRounding] = blocks * steps * float64(t.m*t.warpsN)
	}
	return w
}

// blasWork is tilingWork for cuBLASLt, with or without a second kernel for the epilogue.
func (s *session) blasWork(p productSize, fused bool) (w productWork) {
	w[workBlasLaunch], w[workBlasDepth] = 1, float64(min(p.steps(), 64))
	sum := workBlasExactSum
	if s.usesTensorCores(p.dtype) {
		sum = workBlasSum
	}
	w[sum] = float64(p.groups) * float64(p.steps()) * float64(p.m*p.n) / float64(s.card.Multiprocessors)
	w[workBlasByte] = s.bytesEach(p, p.n*p.k+p.m*p.n)
	if !fused {
		w[workSecondLaunch], w[workSecondByte] = 1, s.bytesEach(p, 2*p.m*p.n)
	}
	return w
}
