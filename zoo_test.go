package kiln

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// BenchmarkCancelling times how long the zoo's models take to return once their runs are cancelled,
// at moments spread over a run of the last data set.
func BenchmarkCancelling(b *testing.B) {
	cases, err := suite.Find(".cache/zoo")
	if err != nil {
		b.Skip("needs the models of `make zoo`")
	}
	for _, c := range cases {
		b.Run(c.Name(), func(b *testing.B) {
			m := ops.Must(Load(c.Model(), WithSeed(1)))
			defer m.Close()
			sets := ops.Must(c.DataSets())
			in := ops.Must(suite.ReadInputs(sets[len(sets)-1], m.engine.Model.Graph.Inputs))
			want := ops.Must(m.Run(b.Context(), in, WithRunNumber(0)))
			start := time.Now()
			ops.Must(m.Run(b.Context(), in))
			whole, delays := time.Since(start), []time.Duration{}
			for i := 0; b.Loop(); i++ {
				delays = append(delays, cancelAfter(b, m, in, whole*time.Duration(i*7%20)/20))
			}
			for name, got := range ops.Must(m.Run(b.Context(), in, WithRunNumber(0))) {
				if t, ok := got.(*tensor.Tensor); ok && t.DType() != tensor.String && !slices.Equal(bytesOf(t), bytesOf(want[name])) {
					b.Errorf("%q has changed since runs were cancelled", name)
				}
			}
			slices.Sort(delays)
			for unit, d := range map[string]time.Duration{"run-ms": whole, "median-ms": delays[len(delays)/2], "worst-ms": delays[len(delays)-1]} {
				b.ReportMetric(d.Seconds()*1000, unit)
			}
		})
	}
}

// cancelAfter returns the time from a run's cancellation to its return, or 0 if it returned first.
func cancelAfter(b *testing.B, m *Model, in Values, wait time.Duration) time.Duration {
	b.Helper()
	ctx, cancel := context.WithCancel(b.Context())
	var cancelled time.Time
	var canceller sync.WaitGroup
	canceller.Go(func() {
		time.Sleep(wait)
		cancelled = time.Now()
		cancel()
	})
	_, err := m.Run(ctx, in)
	returned := time.Now()
	if canceller.Wait(); err != nil && !errors.Is(err, context.Canceled) {
		b.Fatal(err)
	}
	return max(returned.Sub(cancelled), 0)
}
