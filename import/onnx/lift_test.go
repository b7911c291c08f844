package onnx

import (
	"bytes"
	"fmt"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
)

// weightyFile has several graph fields and several raw fields in a tensor, which protobuf merges.
func weightyFile(s sample.Source) []byte {
	nest := func(to []byte, number protowire.Number, inner []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), inner)
	}
	file := ops.Must(proto.Marshal(&onnxpb.Model{IrVersion: new(int64(10))}))
	for range s.Between(1, 2) {
		graph := nest(nil, 2, make([]byte, sample.Pick(s, 3, 2*windowSize)))
		for i := range s.Between(0, 4) {
			weight := ops.Must(proto.Marshal(&onnxpb.Tensor{Name: new(fmt.Sprint(i)), Dims: []int64{int64(i), 1 << 40}}))
			for range s.Between(0, 2) {
				raw := make([]byte, sample.Pick(s, 0, 9, windowSize-1, windowSize, 3*windowSize+1))
				for j := range raw {
					raw[j] = byte(s.Uint32())
				}
				weight = nest(weight, 9, raw)
			}
			graph = nest(graph, 5, weight)
		}
		file = nest(file, 7, graph)
	}
	return file
}

func TestLiftedWeightsDecodeAsTheWholeFileDoes(t *testing.T) {
	for seed := range uint64(200) {
		s := sample.New(seed)
		data := weightyFile(s)
		if s.Chance(4) {
			data = data[:s.IntN(len(data))]
		}
		want := &onnxpb.Model{}
		wantErr := unmarshal(data, want)
		got, err := Options{Threads: s.Between(0, 3)}.decodeLifted(bytes.NewReader(data), int64(len(data)))
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
			t.Fatalf("seed %d: the models differ (errors %v and %v)", seed, err, wantErr)
		}
	}
}
