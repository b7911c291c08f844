package compare

import (
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestMapsHaveNoOrder(t *testing.T) {
	pairs := func(keys []string, values ...float32) tensor.Map {
		return tensor.Map{Keys: ops.Make(tensor.String, keys, len(keys)), Values: ops.Make(tensor.Float32, values, len(values))}
	}
	want := pairs([]string{"a", "b"}, 1, 2)
	if err := Values(pairs([]string{"b", "a"}, 2, 1), want, Tolerance{}); err != nil {
		t.Error(err)
	}
	if Values(pairs([]string{"b", "a"}, 1, 2), want, Tolerance{}) == nil {
		t.Error("maps with swapped values match")
	}
}
