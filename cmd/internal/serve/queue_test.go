package serve

import (
	"fmt"
	"testing"
)

func batchesOf(size int) func(*Config) {
	return func(c *Config) { c.Batch, c.BatchDelay = size, never }
}

func TestRequestsOfOneShapeShareARun(t *testing.T) {
	s := start(t, tens, batchesOf(2))
	s.hold()
	a, b := s.begin(indices(1)), s.begin(indices(2, 3))
	s.awaitInFlight(2)
	c := s.begin(indices(4, 5))
	close(s.nextRun("int64[2,2]").release)
	d := s.begin(indices(6))
	close(s.nextRun("int64[2,1]").release)
	for want, p := range map[string]pending{`[1,1],"data":[10]`: a, `[1,2],"data":[20,30]`: b, `[1,2],"data":[40,50]`: c, `[1,1],"data":[60]`: d} {
		(<-p.reply).want(t, 200, want)
	}
}

func TestABatchGrowsWhileTheModelIsBusy(t *testing.T) {
	s := start(t, tens, func(c *Config) { c.Batch = 8 })
	s.hold()
	first := s.begin(indices(0))
	busy := s.nextRun("int64[1,1]")
	later := []pending{s.begin(indices(1)), s.begin(indices(2)), s.begin(indices(3))}
	q := s.models["m"].queue
	eventually(t, "a group of three", func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.open) == 1 && len(q.open[0].jobs) == 3
	})
	close(busy.release)
	close(s.nextRun("int64[3,1]").release)
	for i, p := range append([]pending{first}, later...) {
		(<-p.reply).want(t, 200, fmt.Sprintf(`"data":[%d]`, 10*i))
	}
}

func TestABadRequestInABatchFailsAlone(t *testing.T) {
	s := start(t, tens, batchesOf(3))
	s.post(row("FP32", 1)).want(t, 400, "wrong element type") // it joins nothing, or it would wait for ever
	a, bad, b := s.begin(indices(1)), s.begin(indices(77)), s.begin(indices(2))
	(<-a.reply).want(t, 200, `"data":[10]`)
	(<-bad.reply).want(t, 400, "77")
	(<-b.reply).want(t, 200, `"data":[20]`)
	s.awaitMetric(`kiln_batch_size_sum{model="m"} 6`)
}

func TestABatchRunsWhileAnyClientWaits(t *testing.T) {
	s := start(t, tens, batchesOf(2))
	s.hold()
	leaves, stays := s.begin(indices(1)), s.begin(indices(2))
	run := s.nextRun("int64[2,1]")
	leaves.leave()
	s.awaitInFlight(1)
	if run.ctx.Err() != nil {
		t.Error("the run was cancelled")
	}
	close(run.release)
	(<-stays.reply).want(t, 200, `"data":[20]`)

	a, b := s.begin(indices(1)), s.begin(indices(2))
	run = s.nextRun("int64[2,1]")
	a.leave()
	b.leave()
	<-run.ctx.Done()
}

func TestARequestThatReplacesADefaultRunsAlone(t *testing.T) {
	s := start(t, intRows+`inputs {name: "k" type {tensor {data_type: 7 shape {dims {size: 1}}}}}`+ints("k", "2")+node("y = Mul x k")+givesY, batchesOf(2))
	s.post(`{"inputs": [{"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [3]},
		{"name": "k", "datatype": "INT64", "shape": [1], "data": [5]}]}`).want(t, 200, `"data":[15]`)
}
