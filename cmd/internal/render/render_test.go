package render

import (
	"encoding/json"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func everyKind() []Output {
	names := ops.Make(tensor.String, []string{"cat", "a\"\x01<"}, 2)
	return []Output{
		{"floats", ops.Make(tensor.Float32, []float64{0.1, math.NaN(), math.Inf(1), math.Inf(-1)}, 2, 2)},
		{"large", tensor.Scalar[uint64](math.MaxUint64)},
		{"empty", ops.Make(tensor.Bool, []bool{}, 2, 0)},
		{"complex", tensor.Scalar[complex64](1 - 2i)},
		{"maps", tensor.Sequence{tensor.Map{Keys: names, Values: ops.Make(tensor.Float16, []float64{0.25, 0.75}, 2)}}},
		{"nothing", tensor.Optional{}},
	}
}

func wantText[T any](t *testing.T, write func(io.Writer, T) error, value T, want string) {
	t.Helper()
	var got strings.Builder
	if err := write(&got, value); err != nil || got.String() != want {
		t.Errorf("got error %v and\n%s\nwant\n%s", err, &got, want)
	}
}

func TestJSON(t *testing.T) {
	const want = `{"floats":[[0.1,"NaN"],["Infinity","-Infinity"]],"large":18446744073709551615,"empty":[[],[]],` +
		`"complex":[1,-2],"maps":[{"cat":0.25,"a\"\u0001<":0.75}],"nothing":null}` + "\n"
	wantText(t, JSON, everyKind(), want)
	if !json.Valid([]byte(want)) {
		t.Error("the JSON is not valid")
	}
}

func TestSummary(t *testing.T) {
	long := ops.Make(tensor.Float32, append(make([]float64, 12), -4, 18, math.NaN()), 15)
	wantText(t, Summary, append(everyKind(), Output{"long", long}), `floats: float32[2,2] = [0.1, NaN, +Inf, -Inf]
large: uint64[] = [18446744073709551615]
empty: bool[2,0] = []
complex: complex64[] = [(1-2i)]
maps: sequence of 1
  0: {"cat": 0.25, "a\"\x01<": 0.75}
nothing: none
long: float32[15] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, ...]
  min -4, max 18, mean 1, and 1 NaN
`)
}

func TestArrays(t *testing.T) {
	got := slices.Sorted(maps.Keys(ops.Must(Arrays(everyKind()))))
	if want := []string{"complex", "empty", "floats", "large", "maps/0/keys", "maps/0/values"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRank(t *testing.T) {
	outputs := []Output{
		{"scores", ops.Make(tensor.Float32, []float64{math.NaN(), 0.5, 2, 7, 7, 7}, 2, 3, 1)},
		{"features", ops.Make(tensor.Float32, []float64{1, 2}, 1, 2)},
	}
	rankings := ops.Must(Rank(outputs, 2, []string{"a", "b", "c"}))
	wantText(t, RankingsJSON, rankings, `{"scores":[[{"index":2,"label":"c","score":2},{"index":1,"label":"b","score":0.5}],`+
		`[{"index":0,"label":"a","score":7},{"index":1,"label":"b","score":7}]]}`+"\n")
	if _, err := Rank(outputs, 2, []string{"a"}); err == nil || !strings.Contains(err.Error(), `"scores" has 3 classes`) {
		t.Errorf("got error %v, want one about the number of labels", err)
	}
}
