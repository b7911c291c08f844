package batch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
)

func TestTheZooHasProofs(t *testing.T) {
	for name, batches := range map[string]bool{
		"minilm": true, "bert-base": true, "bert-base-dynamo": true, "distilbert-sst2": true, "vit-base": true, "vit-base-dynamo": true,
		"resnet50": true, "resnet50-qdq": true, "mobilenetv2": true, "detr-resnet-50": true, "minilm-int8": false,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("../../.cache/zoo", name, "model.onnx")
			if _, err := os.Stat(path); err != nil {
				t.Skip("`make zoo` makes the model")
			}
			if err := Check(ops.Must(engine.ReadFile(path, engine.Config{})).Graph); (err == nil) != batches {
				t.Errorf("got error %v, want batches=%t", err, batches)
			}
		})
	}
}
