// Package onnxpb holds the messages of the ONNX file format, generated from kiln_onnx.proto.
package onnxpb

//go:generate go run -C ../../tools ./protogen ../internal/onnxpb/kiln_onnx.proto
