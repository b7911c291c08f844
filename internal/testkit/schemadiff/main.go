// Command schemadiff compares Kiln's operator definitions with the schemas of the onnx package, which
// it reads as the JSON that models/conformance/schemas.py prints. It lists what differs, and fails
// unless that is exactly what accepted.txt excuses.
package main

import (
	_ "embed" // for the accepted differences
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all" // registers the definitions
)

//go:embed accepted.txt
var accepted string

func main() {
	var schemas []schema
	if err := json.NewDecoder(os.Stdin).Decode(&schemas); err != nil {
		fmt.Fprintln(os.Stderr, "schemadiff: reading the schemas:", err)
		os.Exit(2)
	}
	if !report(os.Stdout, differences(schemas, ops.All()), accepted) {
		os.Exit(1)
	}
}

// report prints the differences that are not excused, and the excuses that are no longer needed.
// It returns true if there are none.
func report(w io.Writer, found []string, excuses string) bool {
	excused := slices.DeleteFunc(strings.Split(excuses, "\n"), func(line string) bool { return line == "" || line[0] == '#' })
	var lines []string
	for _, line := range found {
		if !slices.Contains(excused, line) {
			lines = append(lines, line)
		}
	}
	unexcused := len(lines)
	for _, line := range excused {
		if !slices.Contains(found, line) {
			lines = append(lines, "no longer true, so take it out of accepted.txt: "+line)
		}
	}
	summary := fmt.Sprintf("%d differences from ONNX's schemas, besides %d accepted ones", unexcused, len(found)-unexcused)
	_, err := fmt.Fprintln(w, strings.Join(append(lines, summary), "\n"))
	return len(lines) == 0 && err == nil
}
