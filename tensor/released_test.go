package tensor_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/tensor"
)

func TestAReleasedTensorSaysSo(t *testing.T) {
	whole, err := tensor.New(tensor.Float32, 2, 3)
	if err != nil {
		t.Fatal(err)
	}
	r := whole.Released()
	if !r.IsReleased() || whole.IsReleased() || r.String() != "released float32[2,3]" {
		t.Errorf("%s became %s", whole, r)
	}
	second := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"Bytes": second(r.Bytes()), "Data": second(tensor.Data[float32](r)), "Clone": second(r.Clone()),
		"Reshape": second(r.Reshape(6)), "Slice": second(r.Slice(0, 0, 1)), "Transpose": second(r.Transpose(1, 0)),
		"CopyFrom": whole.CopyFrom(r), "Fill": r.Fill(1),
	} {
		if err == nil || !strings.Contains(err.Error(), "float32[2,3] was released") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
