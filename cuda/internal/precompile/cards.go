package precompile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
)

// cards has the [gpu.Numbers] of common cards.
var cards = map[string]string{
	"t4":   "7.5,40,64",
	"a30":  "8.0,56,163",
	"a100": "8.0,108,163",

	"a10":     "8.6,72,99",
	"a10g":    "8.6,80,99",
	"rtx3090": "8.6,82,99",
	"a40":     "8.6,84,99",

	"l4":      "8.9,58,99",
	"rtx4090": "8.9,128,99",
	"l40":     "8.9,142,99",
	"l40s":    "8.9,142,99",

	"h100-pcie": "9.0,114,227",
	"h100":      "9.0,132,227", // SXM and NVL
	"h200":      "9.0,132,227",

	"b200":    "10.0,148,227",
	"rtx5090": "12.0,170,99",
}

// Card returns the card that has a name, or whose [gpu.Numbers] the text is.
func Card(text string) (driver.Properties, error) {
	numbers, known := cards[strings.ToLower(text)]
	if !known {
		numbers = text
	}
	var major, minor, processors, shared uint16
	_, _ = fmt.Sscanf(numbers, "%d.%d,%d,%d", &major, &minor, &processors, &shared) // any fault shows in the spelling
	p := driver.Properties{Name: text, Capability: 10*int(major) + int(minor), Multiprocessors: int(processors), SharedPerBlock: int(shared) << 10}
	const leastShared = 64 // KiB
	if gpu.Numbers(p) != numbers || processors == 0 || shared < leastShared {
		return p, fmt.Errorf("there is no card %q: give one of %s, or the compute capability, multiprocessors and KiB of shared memory that kiln devices prints, as in %s",
			text, strings.Join(slices.Sorted(maps.Keys(cards)), ", "), cards["h100"])
	}
	return p, nil
}
