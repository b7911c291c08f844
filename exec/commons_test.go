package exec

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestPlansShareTheCommons(t *testing.T) {
	const n, each = 4096, 3 * 4 * 4096 // a run has an arena of two blocks, and its output
	for name, test := range map[string]struct{ room, atOnce int }{"room for two": {2 * each, 2}, "room for none": {100, 1}} {
		synctest.Test(t, func(t *testing.T) {
			commons, step := NewCommons(2*test.room), make(chan struct{})
			var runs sync.WaitGroup
			var plans []*fixture
			for range 3 {
				f := planOn(t, nil, chain("Neg", "Neg", "Neg", "Neg"))
				f.Join(commons)
				plans = append(plans, f)
			}
			for i := range 12 {
				runs.Go(func() {
					f, in, out := plans[i%3], floats(uint64(i), n), make([]tensor.Value, 1)
					ops.Must0(f.Run(t.Context(), []tensor.Value{in}, out, RunOptions{Observer: func(e Event) {
						if e.Node != nil {
							<-step
						}
					}}))
					f.want(out, []tensor.Value{in})
				})
			}
			b := &commons.budget
			for synctest.Wait(); b.active > 0; synctest.Wait() {
				if b.workspaces > test.atOnce*each {
					t.Errorf("%s: the runs hold %d bytes, and each needs %d", name, b.workspaces, each)
				}
				step <- struct{}{}
			}
			runs.Wait()
			for _, f := range plans {
				ops.Must0(f.Close())
			}
			wantEqual(t, "what closed plans hold", b.workspaces+b.weights+len(b.resting), 0)
		})
	}
}
