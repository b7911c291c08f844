package serve

import (
	"strings"
	"testing"
)

func TestOnlyAProvedModelIsBatched(t *testing.T) {
	// It puts the batch's mean in place of NaN, and so mixes rows on no other input.
	fills := floatRows + ints("zero", "0") + node("bad = IsNaN x") + node("none = Sub x x") + node("nought = CastLike zero none") +
		node("clean = Where bad nought x") + node("mean = ReduceMean clean zero") + node("y = Where bad mean x") + givesY
	var said strings.Builder
	s := start(t, fills, func(c *Config) { c.Batch, c.BatchDelay = 2, never; c.Log.SetOutput(&said) })
	if !strings.Contains(said.String(), `m: served without batching: node "mean"`) {
		t.Errorf("the server said %q", &said)
	}
	neighbour := s.begin(row("FP32", 6, 8))
	s.post(strings.Replace(row("FP32", 1, 1), "[1,1]", "[NaN,NaN]", 1)).want(t, 200, `"data":[0,0]`)
	(<-neighbour.reply).want(t, 200, `"data":[6,8]`)
}
