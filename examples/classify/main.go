// Classify names what is in a photograph, with an ImageNet classifier.
package main

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"log"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/disintegration/imaging"
	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tensor"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: classify MODEL.onnx LABELS.txt PHOTO")
	}
	guesses, err := classify(context.Background(), os.Args[1], os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	for _, g := range guesses[:min(5, len(guesses))] {
		fmt.Printf("%5.1f%%  %s\n", 100*g.probability, g.label)
	}
}

type guess struct {
	label       string
	probability float64
}

// classify returns every class, the likeliest first.
func classify(ctx context.Context, modelPath, labelsPath, photoPath string) ([]guess, error) {
	text, err := os.ReadFile(labelsPath)
	if err != nil {
		return nil, err
	}
	photo, err := imaging.Open(photoPath, imaging.AutoOrientation(true))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", photoPath, err)
	}
	x, err := pixels(photo)
	if err != nil {
		return nil, err
	}

	model, err := kiln.Load(modelPath)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	out, err := model.Run(ctx, kiln.Values{model.Inputs()[0].Name: x})
	if err != nil {
		return nil, err
	}
	logits, err := tensor.Data[float32](out[model.Outputs()[0].Name])
	if err != nil {
		return nil, err
	}

	labels := strings.Split(strings.TrimSpace(string(text)), "\n")
	if len(labels) != len(logits) {
		return nil, fmt.Errorf("%s has %d lines, but the model has %d classes", labelsPath, len(labels), len(logits))
	}
	guesses := make([]guess, len(labels))
	for i, p := range softmax(logits) {
		guesses[i] = guess{labels[i], p}
	}
	slices.SortFunc(guesses, func(a, b guess) int { return cmp.Compare(b.probability, a.probability) })
	return guesses, nil
}

// pixels crops and normalises a photograph as ImageNet models expect, into [1,3,224,224].
func pixels(photo image.Image) (*tensor.Tensor, error) {
	const size = 224
	mean, std := [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225}
	rgba := imaging.Fill(photo, size, size, imaging.Center, imaging.Linear).Pix
	planes := make([]float32, 3*size*size)
	for c := range 3 {
		for i := range size * size {
			planes[c*size*size+i] = (float32(rgba[4*i+c])/255 - mean[c]) / std[c]
		}
	}
	return tensor.FromSlice(planes, 1, 3, size, size)
}

func softmax(logits []float32) []float64 {
	p, peak := make([]float64, len(logits)), slices.Max(logits)
	for i, logit := range logits {
		p[i] = math.Exp(float64(logit - peak))
	}
	floats.Scale(1/floats.Sum(p), p)
	return p
}
