package philox

import "testing"

// The known answers are those published with Random123 for philox4x32-10.
func TestKnownAnswers(t *testing.T) {
	const ones = ^uint64(0)
	for _, c := range []struct {
		source Source
		index  uint64
		want   [4]uint32
	}{
		{Source{}, 0, [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
		{Source{ones, ones}, ones, [4]uint32{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
		{Source{0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88, [4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
	} {
		if got := c.source.Block(c.index); got != c.want {
			t.Errorf("%+v at %x: got %x, want %x", c.source, c.index, got, c.want)
		}
	}
}

func TestMixSeparatesSeedsFromStreams(t *testing.T) {
	seen := map[uint64]bool{}
	for seed := range uint64(100) {
		for stream := range uint64(100) {
			seen[Mix(seed, stream)] = true
		}
	}
	if len(seen) != 100*100 {
		t.Errorf("%d distinct keys of 10000", len(seen))
	}
}
