package kiln

import (
	"fmt"
	"runtime/debug"
	"testing"

	"github.com/kiln/kiln/ops"
)

// shapesOfGraph make a graph of about n nodes from the input v0.
var shapesOfGraph = map[string]func(n int) string{
	"chain": func(n int) string {
		return repeated(n, node("v%[2]d = Sin v%[1]d")) + output(fmt.Sprint("v", n))
	},
	"unfusable chain": func(n int) string {
		return repeated(n, node("v%[2]d = Softmax v%[1]d")) + output(fmt.Sprint("v", n))
	},
	"identities": func(n int) string {
		return repeated(n, node("v%[2]d = Identity v%[1]d")+output("v%[2]d"))
	},
	"fan-out": func(n int) string {
		return repeated(n, node("y%[1]d = LeakyRelu v0", `name: "alpha" float: %[1]d`)+output("y%[1]d"))
	},
	"twins": func(n int) string {
		return repeated(n, node("y%[1]d = Softmax v0")+output("y%[1]d"))
	},
	"fan-in": func(n int) string {
		return repeated(n, node("y%[1]d = LeakyRelu v0", `name: "alpha" float: %[1]d`)) +
			node("y = Concat"+repeated(n, " y%[1]d"), `name: "axis" int: 0`) + output("y")
	},
	"sum": func(n int) string {
		return repeated(n, node("y%[1]d = LeakyRelu v0", `name: "alpha" float: %[1]d`)) + node("y = Sum"+repeated(n, " y%[1]d")) + output("y")
	},
	"split": func(n int) string {
		return ints("r", fmt.Sprint(n)) + node("t = Tile v0 r") + node(repeated(n, "p%[1]d ")+"= Split t", fmt.Sprintf(`name: "num_outputs" int: %d`, n)) +
			repeated(n, node("y%[1]d = Softmax p%[1]d")+output("y%[1]d"))
	},
	"many readers": func(n int) string {
		return repeated(n, node("v%[2]d = Mul v%[1]d v0")) + output(fmt.Sprint("v", n))
	},
	"subgraphs": func(n int) string {
		branch := `name: "%s_branch" graph {` + node("b = %s v%%[1]d") + output("b") + "}"
		return node("s = ReduceSum v0") + node("c = Cast s", `name: "to" int: 9`) + output(fmt.Sprint("v", n/3)) +
			repeated(n/3, node("v%[2]d = If c", fmt.Sprintf(branch, "then", "Sin"), fmt.Sprintf(branch, "else", "Cos")))
	},
	"constants": func(n int) string {
		return repeated(n/2, node("c%[1]d = Constant", `name: "value_float" float: %[1]d`)+node("v%[2]d = Add v%[1]d c%[1]d")) + output(fmt.Sprint("v", n/2))
	},
	"folded chain": func(n int) string {
		return scalar("c0", 1) + repeated(n, node("c%[2]d = Sin c%[1]d")) + node(fmt.Sprint("y = Add v0 c", n)) + output("y")
	},
	"dynamic nodes": func(n int) string {
		return repeated(n/3, node("s%[1]d = SequenceConstruct v%[1]d")+node("t%[1]d = ConcatFromSequence s%[1]d", `name: "axis" int: 0`)+
			node("v%[2]d = Add t%[1]d v0")) + output(fmt.Sprint("v", n/3))
	},
	"sizes from data": func(n int) string {
		return repeated(n/4, node("c%[1]d = Cast v%[1]d", `name: "to" int: 9`)+node("s%[1]d = Compress v%[1]d c%[1]d")+
			node("a%[1]d = Add v%[1]d s%[1]d")+node("v%[2]d = Softmax a%[1]d")) + output(fmt.Sprint("v", n/4))
	},
	"views": func(n int) string {
		return ints("axes", "0") + output(fmt.Sprint("v", n/4)) + repeated(n/4, node("a%[1]d = Unsqueeze v%[1]d axes")+
			node("b%[1]d = Transpose a%[1]d")+node("c%[1]d = Transpose b%[1]d")+node("v%[2]d = Squeeze c%[1]d axes"))
	},
	"calls": func(n int) string {
		return repeated(n, `nodes {name: "same" op_type: "F" inputs: "v%[1]d" outputs: "v%[2]d"}`) + output(fmt.Sprint("v", n)) +
			beside(`functions {name: "F" inputs: "a" outputs: "b" `+node("b = Softmax a")+"}")
	},
}

func loadAndRunOnce(tb testing.TB, data []byte) {
	tb.Helper()
	m := ops.Must(LoadBytes(data, WithThreads(1)))
	ops.Must(m.Run(tb.Context(), Values{"v0": list(1)}))
	ops.Must0(m.Close())
}

// BenchmarkLargeGraphs times a load and the first run, which binds.
func BenchmarkLargeGraphs(b *testing.B) {
	for name, build := range shapesOfGraph {
		for _, nodes := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(name, "/", nodes), func(b *testing.B) {
				data := file(input("v0"), build(nodes))
				before := allocated()
				for b.Loop() {
					loadAndRunOnce(b, data)
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*nodes), "µs/node")
				b.ReportMetric(float64(allocated()-before)/float64(b.N*nodes), "B/node")
			})
		}
	}
}

func TestLoadingTakesLinearMemoryAndLittleStack(t *testing.T) {
	if !underCap(t) {
		return
	}
	debug.SetMaxStack(128 << 10) // a recursion along the graph would end the process
	for name, build := range shapesOfGraph {
		perNode := func(nodes int) uint64 {
			data, before := file(input("v0"), build(nodes)), allocated()
			loadAndRunOnce(t, data)
			return (allocated() - before) / uint64(nodes)
		}
		if small, large := perNode(300), perNode(1500); large > 2*small {
			t.Errorf("%s: a node takes %d bytes in a small graph, and %d in one five times as large", name, small, large)
		}
	}
}
