// Command decode is Kiln's side of bench/decode.py and bench/gpu/decode.py. For each line that it
// reads, it prints a line of JSON: for "bandwidth" how fast memory can be read, and for a list of
// tokens how greedy decoding continues them and how long that took.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"maps"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/tensor"
)

var (
	threads = flag.Int("threads", 1, "CPU threads")
	steps   = flag.Int("tokens", 128, "steps to take after the prompt")
	heads   = flag.Int("heads", 0, "heads of the cache")
	depth   = flag.Int("depth", 0, "size of a head")
	onGPU   = flag.Bool("cuda", false, "decode on the first GPU")
	profile = flag.String("cpuprofile", "", "write a profile for pprof to this file")
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	flag.Parse()
	options := []kiln.Option{kiln.WithThreads(*threads)}
	if *onGPU {
		options = append(options, kiln.WithDevice(must(cuda.Open(0))))
	}
	d := newDecoder(must(kiln.Load(flag.Arg(0), options...)))
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	answers := json.NewEncoder(os.Stdout)
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		if requests.Text() == "bandwidth" {
			check(answers.Encode(bandwidth(*threads)))
			continue
		}
		var prompt []int64
		check(json.Unmarshal(requests.Bytes(), &prompt))
		check(answers.Encode(d.decode(prompt)))
	}
}

type decoder struct {
	state  *kiln.State
	inputs []string
	empty  kiln.Values
}

func newDecoder(model *kiln.Model) *decoder {
	d, carried := &decoder{empty: kiln.Values{}}, map[string]string{}
	for _, input := range model.Inputs() {
		if layer, found := strings.CutPrefix(input.Name, "past_key_values"); found {
			carried[input.Name], d.empty[input.Name] = "present"+layer, must(tensor.New(tensor.Float32, 1, *heads, 0, *depth))
		} else {
			d.inputs = append(d.inputs, input.Name)
		}
	}
	d.state = must(model.NewState(carried))
	return d
}

type result struct {
	Tokens  []int64 `json:"tokens"`
	Prefill float64 `json:"prefill"` // seconds
	Decode  float64 `json:"decode"`
}

func (d *decoder) decode(prompt []int64) (r result) {
	start := time.Now()
	r.Tokens = []int64{d.step(prompt, 0, kiln.Values{})}
	r.Prefill, start = time.Since(start).Seconds(), time.Now()
	outputs := kiln.Values{}
	for i := range *steps {
		r.Tokens = append(r.Tokens, d.step(r.Tokens[i:], len(prompt)+i, outputs))
	}
	r.Decode = time.Since(start).Seconds()
	return r
}

// step reads the tokens that follow so many cached ones, and returns the likeliest next.
func (d *decoder) step(tokens []int64, cached int, outputs kiln.Values) int64 {
	positions := make([]int64, len(tokens))
	for i := range positions {
		positions[i] = int64(cached + i)
	}
	row := func(values []int64) tensor.Value { return must(tensor.FromSlice(values, 1, len(values))) }
	known := kiln.Values{
		"input_ids": row(tokens), "position_ids": row(positions), "attention_mask": row(slices.Repeat([]int64{1}, cached+len(tokens))),
		"use_cache_branch": must(tensor.FromSlice([]bool{cached > 0}, 1)),
	}
	inputs := kiln.Values{}
	for _, name := range d.inputs {
		inputs[name] = known[name]
	}
	if cached == 0 {
		maps.Copy(inputs, d.empty)
	}
	check(d.state.RunInto(context.Background(), inputs, outputs))
	logits := must(tensor.Data[float32](outputs["logits"]))
	logits = logits[len(logits)-len(logits)/len(tokens):]
	best, top := 0, logits[0]
	for i, logit := range logits {
		if logit > top {
			best, top = i, logit
		}
	}
	return int64(best)
}
