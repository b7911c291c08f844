// Package given has the imports and variables that a Go snippet of the docs may use without declaring them.
package given

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/models/audio"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/picture"
	"github.com/kiln/kiln/models/text"
	"github.com/kiln/kiln/models/tokenizer"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
	"github.com/kiln/kiln/tensor/npy"
)

var (
	ctx                    context.Context
	path                   string
	model, reloaded        *kiln.Model
	inputs                 kiln.Values
	x, prompt, next, empty *tensor.Tensor
	pixels                 []float32
	pictures               [][]float32
)
