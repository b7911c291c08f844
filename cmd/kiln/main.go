// Command kiln runs, tests, times and inspects ONNX models. docs/command.md is its manual.
package main

import "github.com/kiln/kiln/cmd/internal/command"

func main() { command.Main() }
