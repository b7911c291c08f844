package audio

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
)

// wav returns a file with an odd chunk before its samples.
func wav(f format, extension []byte, samples any) []byte {
	data := ops.Must(binary.Append(nil, order, samples))
	file := []byte("RIFF\xff\xff\xff\xffWAVELIST\x01\x00\x00\x00x\x00fmt ")
	for _, part := range []any{uint32(16 + len(extension)), f, extension, []byte("data"), uint32(len(data)), data} {
		file = ops.Must(binary.Append(file, order, part))
	}
	return file
}

func TestEncodings(t *testing.T) {
	asFloat := append(make([]byte, 8), append([]byte{float, 0}, make([]byte, 14)...)...)
	for name, c := range map[string]struct {
		file []byte
		want []float32
	}{
		"8 bits":     {wav(format{pcm, 1, 8000, 0, 1, 8}, nil, []byte{0, 128, 192}), []float32{-1, 0, 0.5}},
		"stereo":     {wav(format{pcm, 2, 8000, 0, 4, 16}, nil, []int16{-32768, 16384}), []float32{-0.25}},
		"24 bits":    {wav(format{pcm, 1, 8000, 0, 3, 24}, nil, []byte{0, 0, 0xc0, 1, 0, 0}), []float32{-0.5, 0x1p-23}},
		"32 bits":    {wav(format{pcm, 1, 8000, 0, 4, 32}, nil, []int32{1 << 29}), []float32{0.25}},
		"float":      {wav(format{float, 1, 8000, 0, 4, 32}, nil, []float32{0.3, -2}), []float32{0.3, -2}},
		"double":     {wav(format{float, 1, 8000, 0, 8, 64}, nil, []float64{0.3}), []float32{0.3}},
		"extensible": {wav(format{extensible, 1, 8000, 0, 4, 32}, asFloat, []float32{0.3}), []float32{0.3}},
		"A-law":      {wav(format{aLaw, 1, 8000, 0, 1, 8}, nil, []byte{0xd5, 0x2a}), []float32{8.0 / 32768, -32256.0 / 32768}},
		"µ-law":      {wav(format{muLaw, 1, 8000, 0, 1, 8}, nil, []byte{0xff, 0x80}), []float32{0, 32124.0 / 32768}},
	} {
		if got, err := Decode(c.file); err != nil || got.Rate != 8000 || !slices.Equal(got.Samples, c.want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
		for cut := range c.file {
			if got, err := Decode(c.file[:cut]); err == nil {
				t.Errorf("%s, cut to %d bytes, gives %v", name, cut, got)
			}
		}
	}
	if _, err := Decode(wav(format{0x11, 1, 8000, 0, 256, 4}, nil, make([]byte, 256))); err == nil || !strings.Contains(err.Error(), "number 17") {
		t.Errorf("ADPCM gives %v", err)
	}
}

func TestWritingRoundsAndClips(t *testing.T) {
	var file bytes.Buffer
	ops.Must0(Sound{[]float32{0.5, -3, 1, 0x1p-17}, 22050}.Write(&file))
	if got := ops.Must(Decode(file.Bytes())); got.Rate != 22050 || !slices.Equal(got.Samples, []float32{0.5, -1, 1 - 0x1p-15, 0}) {
		t.Errorf("got %v", got)
	}
}

func tone(hertz float64, rate int) Sound {
	s := Sound{make([]float32, rate/10), rate}
	for i := range s.Samples {
		s.Samples[i] = float32(math.Sin(2 * math.Pi * hertz * float64(i) / float64(rate)))
	}
	return s
}

func TestResamplingKeepsTheBandAndNothingElse(t *testing.T) {
	for _, c := range []struct {
		hertz, want float64
		from, to    int
	}{{1000, 1000, 44100, 16000}, {7200, 7200, 48000, 16000}, {3500, 3500, 8000, 16000}, {8100, 0, 44100, 16000}, {20000, 0, 48000, 16000}} {
		got, want := ops.Must(tone(c.hertz, c.from).Resample(c.to)), tone(c.want, c.to)
		if len(got.Samples) != len(want.Samples) {
			t.Fatalf("%v: got %d samples", c, len(got.Samples))
		}
		for i := 200; i < len(got.Samples)-200; i++ {
			if math.Abs(float64(got.Samples[i]-want.Samples[i])) > 1e-4 {
				t.Fatalf("%v: sample %d is %v, want %v", c, i, got.Samples[i], want.Samples[i])
			}
		}
	}
}
