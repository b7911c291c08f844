package kiln_test

import (
	"testing"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
)

func TestTraps(t *testing.T) { checkFolders(t, "testdata/traps") }

// models/converted has the sources of these. The expected values are ONNX Runtime's.
func TestConvertedModels(t *testing.T) { checkFolders(t, "testdata/converted") }

func checkFolders(t *testing.T, folder string) {
	cases, err := suite.Find(folder)
	if err != nil {
		t.Fatal(err)
	}
	for name, cfg := range map[string]engine.Config{
		"optimized":          {},
		"unoptimized":        {NoOptimize: true},
		"remote":             {Device: &mockdevice.Device{Lower: true}},
		"remote-unoptimized": {Device: &mockdevice.Device{}, NoOptimize: true},
	} {
		cfg.Verify, cfg.Seed = true, new(uint64(1))
		load := func(path string) (*engine.Engine, error) { return engine.Load(path, cfg) }
		for _, c := range cases {
			t.Run(name+"/"+c.Name(), func(t *testing.T) {
				if err := c.Run(t.Context(), load, compare.Tolerance{Relative: 1e-3, Absolute: 1e-5}); err != nil {
					t.Error(err)
				}
			})
		}
	}
}
