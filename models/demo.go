// Package models holds Kiln's demo model, and what the packages below it share. Those run published
// models on text, pictures and sound.
package models

import "embed"

// Demo holds digits.onnx, which classifies 8x8 pictures of handwritten digits, and digit.json, a
// picture that it was not trained on.
//
//go:embed digits.onnx digit.json
var Demo embed.FS
