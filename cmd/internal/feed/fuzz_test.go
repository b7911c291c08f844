package feed

import (
	"image/color"
	"os"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// fuzzFile reads a file with each reader, and checks that any tensor has its input's element type.
func fuzzFile(f *testing.F, path string, readers []Reader, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, r := range readers {
			parts, err := r.parts(path, contents{data: data}, "")
			if err != nil {
				continue
			}
			values, _ := r.decode([]source{{path, parts}})
			for name, v := range values {
				declared := r.find(name).Declared
				if got, ok := v.(*tensor.Tensor); declared.Kind == graph.TensorKind && (!ok || got.DType() != declared.DType) {
					t.Errorf("got %v for %s", v, declared)
				}
			}
		}
	})
}

func textReaders() []Reader {
	return []Reader{
		reader(input("x", tensor.Float32, -1, -1)), reader(input("x", tensor.Float16, -1, 1, 2, 2)),
		reader(input("x", tensor.Uint8)), reader(input("x", tensor.String, -1)),
		reader(input("a", tensor.Int64, -1, 1), input("b", tensor.Bool, -1)),
	}
}

func FuzzJSON(f *testing.F) {
	readers, one := textReaders(), floats([]float64{1}, 1)
	for _, v := range []tensor.Value{tensor.Sequence{one}, tensor.Optional{Value: one}, tensor.Map{Keys: ints([]int64{7}, 1), Values: one}} {
		readers = append(readers, reader(graph.Input{Value: &graph.Value{Name: "x"}, Declared: graph.TypeOf(v)}))
	}
	fuzzFile(f, "f.json", readers, "\ufeff[[1.5, NaN], [-Infinity, 2e3]]", `{"a": [1], "b": [true]}`, `{"x": {"7": 1}}`, `["é\"", ""]`, `[[], []]`, `null`)
}

func FuzzTable(f *testing.F) {
	readers := textReaders()
	for _, r := range textReaders() {
		for _, r.Header = range []Header{WithHeader, WithoutHeader} {
			readers = append(readers, r)
		}
	}
	fuzzFile(f, "f.csv", readers, "Title\r\n\r\na;b\r\n1,5;2\r\n", ",0,1\n0,1,2\n,,\n", "a\tb\n1\ttrue\n", "x\n\"\"\n\"a,\nb\"\n", "Unnamed: 0\n1\n", "\xff\xfe1\x00")
}

func FuzzPicture(f *testing.F) {
	readers := []Reader{reader(input("x", tensor.Float32, 1, 3, 2, 5)), reader(input("x", tensor.Uint8, 2, 2, 4))}
	fuzzFile(f, "f.png", readers, rowPNG(color.White, color.Transparent), turnedJPEG(),
		string(ops.Must(os.ReadFile("testdata/orientation6.png"))), string(ops.Must(os.ReadFile("testdata/grey16.png"))))
}
