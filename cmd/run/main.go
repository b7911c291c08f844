// Command run is kiln under the name that `go run ./cmd/run` gives it.
package main

import "github.com/kiln/kiln/cmd/internal/command"

func main() { command.Main() }
