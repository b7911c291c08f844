package passes

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

// misplaced returns the passes that come before one that they must follow.
func misplaced(steps []step) (names []string) {
	for i, s := range steps {
		for _, needed := range s.after {
			if !slices.ContainsFunc(steps[:i], func(earlier step) bool { return earlier.Name == needed }) {
				names = append(names, s.Name+" before "+needed)
			}
		}
	}
	return names
}

func TestTheTableKeepsItsConstraints(t *testing.T) {
	if names := misplaced(table); names != nil {
		t.Errorf("these run too early: %q", names)
	}
	fusion := slices.IndexFunc(table, func(s step) bool { return s.Name == "elementwise-fusion" })
	swapped := slices.Clone(table)
	swapped[0], swapped[fusion] = swapped[fusion], swapped[0]
	if !slices.Contains(misplaced(swapped), "elementwise-fusion before dropout") {
		t.Error("fusing first goes unnoticed")
	}
}

func TestTheManualListsThePassesInOrder(t *testing.T) {
	page, err := os.ReadFile("../docs/passes.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed, want []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|").FindAllSubmatch(page, -1) {
		listed = append(listed, string(row[1]))
	}
	for _, s := range table {
		if s.Name != usersPasses {
			want = append(want, s.Name)
		}
	}
	if !slices.Equal(listed, want) {
		t.Errorf("docs/passes.md lists\n%q, but the table has\n%q", listed, want)
	}
}
