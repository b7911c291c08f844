package feed

import (
	"bytes"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
	"github.com/kiln/kiln/tensor/npy"
)

// input declares a tensor. A negative dimension is dynamic, and named "n".
func input(name string, dtype tensor.DType, dims ...int) graph.Input {
	shape := graph.KnownShape(dims...)
	for i, d := range dims {
		if d < 0 {
			shape[i] = graph.Named("n")
		}
	}
	return graph.Input{Value: &graph.Value{Name: name}, Declared: graph.TensorOf(dtype, shape)}
}

func reader(inputs ...graph.Input) Reader { return Reader{Inputs: inputs} }

func floats(values []float64, shape ...int) *tensor.Tensor {
	return ops.Make(tensor.Float32, values, shape...)
}

func ints(values []int64, shape ...int) *tensor.Tensor {
	return ops.Make(tensor.Int64, values, shape...)
}

// inFolder makes files in a new working folder.
func inFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, data := range files {
		ops.Must0(os.WriteFile(name, []byte(data), 0o600))
	}
}

// wantValues checks what args give for each input, in order.
func wantValues(t *testing.T, r Reader, args []string, want ...tensor.Value) {
	t.Helper()
	got, err := r.Read(args)
	for i := 0; err == nil && i < len(want); i++ {
		err = compare.Values(got[r.Inputs[i].Value.Name], want[i], compare.Tolerance{Absolute: 1e-6})
	}
	if err != nil {
		t.Errorf("%q: %v", args, err)
	}
}

func wantError(t *testing.T, r Reader, want string, args ...string) {
	t.Helper()
	if _, err := r.Read(args); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got error %v, want one with %q", args, err, want)
	}
}

func archive(arrays map[string]*tensor.Tensor) string {
	var file bytes.Buffer
	ops.Must0(npy.WriteArchive(&file, arrays))
	return file.String()
}

func TestValuesFindTheirInputs(t *testing.T) {
	a, b := ints([]int64{1}, 1), ints([]int64{2}, 1)
	inFolder(t, map[string]string{
		"both.npz":   archive(map[string]*tensor.Tensor{"a": a, "b=c": b}),
		"lr=0.1.NPZ": archive(map[string]*tensor.Tensor{"arr_0": a}),
		"both.json":  "\ufeff" + `{"b=c": [2], "a": [1]}`,
		"a.pb":       "\x08\x01\x10\x07\x3a\x01\x01\x42\x01a",
	})
	r := reader(input("a", tensor.Int64, 1), input("b=c", tensor.Int64, 1))
	for _, args := range [][]string{
		{"both.npz"}, {"both.json"}, {"a=both.json", "b=c=both.npz"}, {"lr=0.1.NPZ", "b=c=[2]"}, {"[2]", "a.pb"},
	} {
		wantValues(t, r, args, a, b)
	}
	wantError(t, r, "say which input this is", "[1]")
	wantError(t, r, `no input "c": its inputs are "a" (int64[1]), "b=c" (int64[1])`, "c=[1]")
	wantError(t, r, `no input "c"`, `{"a": 1, "c": 2}`)
	wantError(t, r, `input "a" is given twice`, "a=1", "both.npz")
	wantError(t, r, "gone.npy", "a=gone.npy")
}

func TestShapesAreFitted(t *testing.T) {
	four := []float64{1, 2, 3, 4}
	for _, test := range []struct {
		literal        string
		declared, want []int
	}{
		{"[1,2,3,4]", []int{-1, 4}, []int{1, 4}},
		{"[1,2,3,4]", []int{-1, -1}, []int{1, 4}},
		{"[1,2,3,4]", []int{-1, 1}, []int{4, 1}},
		{"[1,2,3,4]", []int{-1, 1, 2, 2}, []int{1, 1, 2, 2}},
		{"[[1,2],[3,4]]", []int{1, 2, 2}, []int{1, 2, 2}},
		{"[1,2,3,4]", []int{-1, 2}, []int{4}}, // left for the model to reject
		{"[[1,2],[3,4]]", []int{-1, 4}, []int{2, 2}},
	} {
		wantValues(t, reader(input("x", tensor.Float32, test.declared...)), []string{test.literal}, floats(four, test.want...))
	}
}

func TestNumbersMustFit(t *testing.T) {
	for _, test := range []struct {
		given *tensor.Tensor
		dtype tensor.DType
		fits  bool
	}{
		{tensor.Scalar(3.0), tensor.Int8, true},
		{tensor.Scalar(0.1), tensor.Float32, true},
		{tensor.Scalar(math.NaN()), tensor.Float16, true},
		{tensor.Scalar[uint64](math.MaxInt64), tensor.Int64, true},
		{tensor.Scalar(3.5), tensor.Int64, false},
		{tensor.Scalar(math.NaN()), tensor.Int64, false},
		{tensor.Scalar(0x1p63), tensor.Int64, false},
		{tensor.Scalar(1e300), tensor.Float32, false},
		{tensor.Scalar[int64](1 << 31), tensor.Int32, false},
		{tensor.Scalar[int64](-1), tensor.Uint64, false},
		{tensor.Scalar[uint64](1 << 63), tensor.Int64, false},
		{tensor.Scalar[int64](2), tensor.Bool, false},
		{tensor.Scalar("1"), tensor.Int64, false},
	} {
		if _, err := convert(test.given, test.dtype); (err == nil) != test.fits {
			t.Errorf("%s to %s: got error %v, want fits=%t", test.given, test.dtype, err, test.fits)
		}
	}
}

func TestJSON(t *testing.T) {
	number, whole, text := input("x", tensor.Float32, -1), input("x", tensor.Int64, -1), input("x", tensor.String, -1)
	wantValues(t, reader(number), []string{`[NaN, -Infinity, "Infinity"]`}, floats([]float64{math.NaN(), math.Inf(-1), math.Inf(1)}, 3))
	wantValues(t, reader(whole), []string{`[9007199254740993, 2.0, true]`}, ints([]int64{9007199254740993, 2, 1}, 3))
	wantValues(t, reader(text), []string{`["a=NaN"]`}, ops.Make(tensor.String, []string{"a=NaN"}, 1))
	wantError(t, reader(number), "ragged", `[[1], [2, 3]]`)
	wantError(t, reader(number), "not valid JSON: line 2", "[1,\n2,]")
	wantError(t, reader(number), `"x" appears twice`, `{"x": [1], "x": [2]}`)
	wantError(t, reader(whole), "int64 has no NaN", `[null]`)
	for _, ragged := range []string{`[1, [2]]`, `[[1], 2]`, `[[], [1]]`, `[[1], []]`, `[[], 1]`, `[[], [[]]]`} {
		wantError(t, reader(number), "ragged", ragged)
	}
	wantError(t, reader(number), "not valid JSON", `[1]]`)
	wantError(t, reader(whole), `element 1: "2.5" is not an integer`, `[1, 2.5]`)
	wantError(t, reader(whole), "does not fit", `[9223372036854775808]`)
	wantError(t, reader(text), "1 is not a string", `[1]`)

	one := floats([]float64{1}, 1)
	for literal, want := range map[string]tensor.Value{
		`[[1], [1]]`:      tensor.Sequence{one, one},
		`{"7": 1}`:        tensor.Map{Keys: ints([]int64{7}, 1), Values: one},
		`{"x": {"7": 1}}`: tensor.Map{Keys: ints([]int64{7}, 1), Values: one},
		`[1]`:             tensor.Optional{Value: one},
		`null`:            tensor.Optional{},
	} {
		wantValues(t, reader(graph.Input{Value: number.Value, Declared: graph.TypeOf(want)}), []string{literal}, want)
	}
}

func TestTables(t *testing.T) {
	r := reader(input("x", tensor.Float32, -1, 2))
	for _, text := range []string{
		"1.5,2\r3,-4", "\ufeffx,y\r\n1.5, 2\r\n3,-4\r\n,\r\n\r\n", "\n,\n1.5,2\r\r\n3,-4\r\r\n", "# a,b\n1.5,2\n3,-4", "Sales 2024,\n,\na,b\n1.5,2\n3,-4", "Title;\n\na;b\n1,5;2\n3;-4\n",
		"1,5\t2\n3\t-4\n", ",a,b\n0,1.5,2\n1,3,-4\n", "\"1.5\",2,\n3,-4,\n", "sep=;\n1.5;2\n3;-4\n",
		",0,1\n0,1.5,2\n1,3,-4\n", ",Unnamed: 0,a,b\n0,0,1.5,2\n1,1,3,-4\n",
	} {
		inFolder(t, map[string]string{"t.csv": text})
		wantValues(t, r, []string{"t.csv"}, floats([]float64{1.5, 2, 3, -4}, 2, 2))
	}
	for text, want := range map[string]string{
		"1,2\n,\n3,4": "line 2 is empty", "a,b\n,\n3,4": "give --empty-rows", "1,2\n\n3,4": "line 2 is empty",
		"#DIV/0!,#VALUE!\n1,2": "give --header", "5kg,6kg\n1,2": "give --header", "id,2020\n1,2": "give --header",
		"2020,2021\n5,7": "give --header", "400,410,420\n1,2,3": "give --header", "4,9,31\n.1,.2,.3": "give --header",
		"1,2\nn/a,x\n":      `line 2, column 1: "n/a" is not a number`,
		"1,2\n3,4,5\n":      "line 2 has 3 cells",
		"1,234\t2\n":        "decimals or thousands",
		"1,5;1.234\n":       "decimals or thousands",
		"0,1\n1.5,2\n":      "give --header",
		"a,b\nn/a,n/a\n1,2": `line 2, column 1: "n/a" is not a number`,
		"1.400;2\n":         "decimals or thousands",
		"a,b\n":             `"a" is not a number`,
		"caf\xe9,b\n1,2":    "UTF-8",
	} {
		inFolder(t, map[string]string{"t.csv": text})
		wantError(t, r, want, "t.csv")
	}
}

func TestFirstRowsAreNotLostOrAdded(t *testing.T) {
	column, whole, text := input("x", tensor.Float32, -1), input("x", tensor.Int64, -1, -1), input("x", tensor.String, -1)
	for _, test := range []struct {
		in     graph.Input
		text   string
		header Header
		want   any // a value, or part of an error
	}{
		{column, "0\n1.5\n", "", "give --header"},
		{column, "0\n1.5\n", WithHeader, floats([]float64{1.5}, 1)},
		{column, "0\n1.5\n", WithoutHeader, floats([]float64{0, 1.5}, 2)},
		{whole, "0,1\n5,6\n", "", "give --header"},
		{whole, "Sales\n2019,2020\n5,6\n", WithHeader, ints([]int64{5, 6}, 1, 2)},
		{text, "review\ngood\n", "", "give --header"},
		{text, "review\ngood\n", WithHeader, ops.Make(tensor.String, []string{"good"}, 1)},
		{text, "x\ngood\n", WithoutHeader, ops.Make(tensor.String, []string{"x", "good"}, 2)},
		{text, "x\n\"\"\ngood\n", "", ops.Make(tensor.String, []string{"", "good"}, 2)},
		{column, "v\n1\n\"\"\n3\n", "", floats([]float64{1, math.NaN(), 3}, 3)},
		{column, "Report\n\nv\n1", "", floats([]float64{1}, 1)},
		{column, "v\n1\n\n3\n", "", "line 3 is empty"},
		{column, "1,\n3,\n,\n", "", floats([]float64{1, 3}, 2)},
		{column, "a,x,tags\n1,3,x;y\n2,4,p;q", "", floats([]float64{3, 4}, 2)},
		{whole, "x,y,z\n1,2,3", "", ints([]int64{1, 2, 3}, 1, 3)},
		{whole, "1,2,3\n4,7,5", "", ints([]int64{1, 2, 3, 4, 7, 5}, 2, 3)},
		{whole, "a,b\n1,", "", "line 2, column 2: the value is missing"},
		{input("x", tensor.Float32, -1, -1), "1,,3\n,,6", "", floats([]float64{1, math.NaN(), 3, math.NaN(), math.NaN(), 6}, 2, 3)},
		{text, "hello;\nbye;", WithoutHeader, ops.Make(tensor.String, []string{"hello;", "bye;"}, 2)},
		{text, "x\nwell, yes\nno; never", "", ops.Make(tensor.String, []string{"well, yes", "no; never"}, 2)},
		{column, "5%\n1\n", "", "line 1 could be data or a header"},
		{column, "N/A\n1\n", "", "line 1 could be data or a header"},
		{column, "1,5\n2,5\n", "", "decimals or split two columns"},
		{input("x", tensor.Float32, -1, -1), "v\n1,5\n", "", "decimals or split two columns"},
	} {
		inFolder(t, map[string]string{"t.csv": test.text})
		r := Reader{Inputs: []graph.Input{test.in}, Header: test.header}
		if want, isError := test.want.(string); isError {
			wantError(t, r, want, "t.csv")
		} else {
			wantValues(t, r, []string{"t.csv"}, test.want.(tensor.Value))
		}
	}
}

func TestGuessesAreMentionedAndEmptyRowsSettled(t *testing.T) {
	var array bytes.Buffer
	ops.Must0(npy.Write(&array, floats([]float64{1, 2}, 2)))
	inFolder(t, map[string]string{"t.csv": "a,b\n,\n1,2\n\n", "twice.npy": array.String() + array.String()})
	r := reader(input("x", tensor.Float32, -1, 2))
	var note string
	r.Note, r.EmptyRows = func(err error) { note = err.Error() }, SkipEmptyRows
	wantValues(t, r, []string{"t.csv"}, floats([]float64{1, 2}, 1, 2))
	if want := "t.csv: line 1 is read as a header; --header no makes it data"; note != want {
		t.Errorf("got the note %q, want %q", note, want)
	}
	r.EmptyRows = KeepEmptyRows
	wantValues(t, r, []string{"t.csv"}, floats([]float64{math.NaN(), math.NaN(), 1, 2}, 2, 2))
	wantError(t, r, "bytes follow the array", "twice.npy")
}

func TestAFoldersColumnsAreMatchedByHeading(t *testing.T) {
	inFolder(t, map[string]string{
		"1.csv": "length,width\n1,2", "2.csv": "Width;Length\n2;1", "3.json": `[{"width": 2, "length": 1}]`, "4.csv": "1,2", "5.csv": "width,height\n2,1",
	})
	folder := ops.Must(reader(input("x", tensor.Float32, -1, 2)).OpenFolder([]string{"."}))
	for _, file := range folder.Files {
		got, err := folder.Read(file)
		if err == nil {
			err = compare.Values(got["x"], floats([]float64{1, 2}, 1, 2), compare.Tolerance{})
		}
		if (err != nil) != (file == "5.csv") || err != nil && !strings.Contains(err.Error(), `no heading "length"`) {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestJSONLinesAndRecords(t *testing.T) {
	r := reader(input("x", tensor.Float32, -1, 2))
	for name, text := range map[string]string{
		"lists.jsonl": "[1, null]\r\n\r\n[3, 4]\r\n", "lists.json": "[1, NaN]\n[3, 4]", "named.ndjson": `{"id": "a", "x": [1, null]}` + "\n" + `{"x": [3, 4]}`,
		"records.json": `[{"x": 1, "y": null}, {"y": 4, "x": 3}]`, "records.jsonl": `{"a": 1, "b": null} {"a": 3, "b": 4}`,
	} {
		inFolder(t, map[string]string{name: text})
		wantValues(t, r, []string{name}, floats([]float64{1, math.NaN(), 3, 4}, 2, 2))
	}
	wantError(t, r, `record 2: it lacks the key "b"`, `[{"a": 1, "b": 2}, {"a": 1}]`)
	wantError(t, r, `record 2: it has the key "c"`, `[{"a": 1, "b": 2}, {"a": 1, "b": 2, "c": 3}]`)
	wantError(t, r, "record 2: it is not an object", `[{"a": 1, "b": 2}, [1, 2]]`)
	r.Columns = []string{"b", "a"}
	wantValues(t, r, []string{`[{"id": "k", "a": 1, "b": 2}]`}, floats([]float64{2, 1}, 1, 2))
	wantValues(t, reader(input("age", tensor.Int64, -1, 1), input("city", tensor.String, -1)), []string{`[{"City": "Oslo", "age": 30, "id": 1}]`},
		ints([]int64{30}, 1, 1), ops.Make(tensor.String, []string{"Oslo"}, 1))
}

func TestColumnsMatchInputs(t *testing.T) {
	inFolder(t, map[string]string{"t.csv": "Export\nid,City,age\n1,\"Oslo, NO\",30\n2,Rome;IT,41\n"})
	wantValues(t, reader(input("age", tensor.Int64, -1, 1), input("city", tensor.String, -1)), []string{"t.csv"},
		ints([]int64{30, 41}, 2, 1), ops.Make(tensor.String, []string{"Oslo, NO", "Rome;IT"}, 2))
}

func TestColumnsAreChosenByHeading(t *testing.T) {
	inFolder(t, map[string]string{
		"plain.csv": "a,b\n1,2.5\n3,4\n", "turned.csv": "a\n\nb;kind;a\n2,5;cat;1\n4;dog;3\n",
		"lacking.csv": "a,c\n1,2\n", "twice.csv": "a,b,a\n1,2,3\n", "bare.csv": "1,2\n", "short.csv": "b,c,a\n1,2,3\n4\n5,6,7\n",
	})
	r := reader(input("x", tensor.Float32, -1, 2))
	r.Columns = []string{"a", "b"}
	for _, file := range []string{"plain.csv", "turned.csv"} {
		wantValues(t, r, []string{file}, floats([]float64{1, 2.5, 3, 4}, 2, 2))
	}
	wantError(t, r, `it has no heading "b", only ["a" "c"]`, "lacking.csv")
	wantError(t, r, `the heading "a" twice`, "twice.csv")
	wantError(t, r, "no row has any of the headings", "bare.csv")
	wantError(t, r, "line 3 has 1 cells", "short.csv")
	wantError(t, r, "only to tables", "[1,2]")
}

func TestFillRandom(t *testing.T) {
	r := reader(input("ids", tensor.Int64, -1, 3), input("x", tensor.Float16, -1))
	for want, test := range map[string]struct {
		values map[string]tensor.Value
		dims   map[string]int
	}{
		"float16[1]": {map[string]tensor.Value{}, nil},
		"float16[8]": {map[string]tensor.Value{}, map[string]int{"n": 8}},
		"float16[2]": {map[string]tensor.Value{"ids": ints(make([]int64, 6), 2, 3)}, nil},
	} {
		if err := r.FillRandom(test.values, test.dims); err != nil || test.values["x"].String() != want {
			t.Errorf("got %v and error %v, want %s", test.values["x"], err, want)
		}
	}
	if err := r.FillRandom(map[string]tensor.Value{}, map[string]int{"batch": 2}); err == nil {
		t.Error("a dimension that no input has was accepted")
	}
}
