// Package all registers every operator.
// None of its names is promised.
package all

import (
	_ "github.com/kiln/kiln/ops/attention"    // registers its operators
	_ "github.com/kiln/kiln/ops/bitcast"      // registers its operators
	_ "github.com/kiln/kiln/ops/blockquant"   // registers its operators
	_ "github.com/kiln/kiln/ops/compound"     // registers its operators
	_ "github.com/kiln/kiln/ops/constants"    // registers its operators
	_ "github.com/kiln/kiln/ops/control"      // registers its operators
	_ "github.com/kiln/kiln/ops/elementwise"  // registers its operators
	_ "github.com/kiln/kiln/ops/forerunner"   // registers its operators
	_ "github.com/kiln/kiln/ops/fusedproduct" // registers its operators
	_ "github.com/kiln/kiln/ops/gate"         // registers its operators
	_ "github.com/kiln/kiln/ops/gguf"         // registers its operators
	_ "github.com/kiln/kiln/ops/indexing"     // registers its operators
	_ "github.com/kiln/kiln/ops/linalg"       // registers its operators
	_ "github.com/kiln/kiln/ops/loss"         // registers its operators
	_ "github.com/kiln/kiln/ops/ml"           // registers its operators
	_ "github.com/kiln/kiln/ops/moe"          // registers its operators
	_ "github.com/kiln/kiln/ops/norm"         // registers its operators
	_ "github.com/kiln/kiln/ops/ordering"     // registers its operators
	_ "github.com/kiln/kiln/ops/packing"      // registers its operators
	_ "github.com/kiln/kiln/ops/quant"        // registers its operators
	_ "github.com/kiln/kiln/ops/rearrange"    // registers its operators
	_ "github.com/kiln/kiln/ops/recurrent"    // registers its operators
	_ "github.com/kiln/kiln/ops/reduction"    // registers its operators
	_ "github.com/kiln/kiln/ops/sampling"     // registers its operators
	_ "github.com/kiln/kiln/ops/sequence"     // registers its operators
	_ "github.com/kiln/kiln/ops/signal"       // registers its operators
	_ "github.com/kiln/kiln/ops/spatial"      // registers its operators
	_ "github.com/kiln/kiln/ops/text"         // registers its operators
	_ "github.com/kiln/kiln/ops/training"     // registers its operators
	_ "github.com/kiln/kiln/ops/vision"       // registers its operators
)
