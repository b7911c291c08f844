package inspect

import (
	"context"
	"errors"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/optimize"
	"github.com/kiln/kiln/internal/verify"
)

// Optimize saves a simpler form of an ONNX file as standard ONNX, as `kiln optimize` does. dims,
// which may be nil, fixes dynamic dimensions of the inputs by name.
//
// The weights of a model above 2 GiB go to a second file, named to + ".data". A failure leaves
// existing files as they were.
func Optimize(from, to string, dims map[string]int) error {
	_, err := optimize.File(from, to, optimize.Options{Dims: dims})
	return err
}

// ErrMismatch is in the chain of the error that [Verify] returns when the two runs differ.
var ErrMismatch = errors.New("the optimised run differs from the reference")

// Verify runs the ONNX file at a path on host inputs, once as [kiln.Load] would with the same options
// and once unchanged on the reference kernels, as `kiln verify` does. If they differ, the error
// is an [ErrMismatch] whose text names the first wrong rewrite or kernel.
func Verify(ctx context.Context, path string, inputs kiln.Values, options ...kiln.Option) error {
	if ctx == nil {
		return errors.New("verifying needs a context")
	}
	cfg := engine.Configure(options)
	check := verify.Check{Path: path, Config: cfg, Inputs: inputs, Tolerance: verify.DefaultTolerance(cfg.Options.Precision)}
	report, err := check.Run(ctx)
	if err != nil || report.Passed {
		return err
	}
	var text strings.Builder
	err = report.WriteText(&text)
	return errors.Join(ErrMismatch, errors.New(strings.TrimSpace(text.String())), err)
}
