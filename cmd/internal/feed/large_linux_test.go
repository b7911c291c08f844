package feed

import (
	"bufio"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// BenchmarkMillionRows reads 1,000,000 rows of 20 numbers, as Python prints them. The peak is the process's.
func BenchmarkMillionRows(b *testing.B) {
	for name, marks := range map[string][3]string{"rows.csv": {"", "\n", "\n"}, "rows.json": {"[[", "],\n[", "]]"}} {
		b.Run(name, func(b *testing.B) {
			const rows, columns = 1_000_000, 20
			file := ops.Must(os.Create(filepath.Join(b.TempDir(), name)))
			w, random, before := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 2)), marks[0]
			for i := range rows * columns {
				ops.Must(w.Write(strconv.AppendFloat(append(w.AvailableBuffer(), before...), random.NormFloat64(), 'g', -1, 64)))
				if before = ","; (i+1)%columns == 0 {
					before = marks[1]
				}
			}
			ops.Must(w.WriteString(marks[2]))
			ops.Must0(w.Flush())
			ops.Must0(file.Close())
			for b.Loop() {
				ops.Must(reader(input("x", tensor.Float32, -1, columns)).Read([]string{file.Name()}))
			}
			var usage syscall.Rusage
			ops.Must0(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
			b.ReportMetric(float64(usage.Maxrss)/1e3, "peak-MB")
		})
	}
}
