// Package audio reads and writes WAV files, and prepares sound for a model. The names that
// docs/media.md shows are promised.
package audio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

// Sound is one channel of samples from -1 to 1.
type Sound struct {
	Samples []float32
	Rate    int // samples in a second
}

// The encodings of WAV.
const (
	pcm, float, aLaw, muLaw = 1, 3, 6, 7
	extensible              = 0xfffe
)

// maxRate is above any recording's. It keeps a damaged header from sizing a filter.
const maxRate = 1 << 20

type format struct {
	Encoding, Channels uint16
	Rate, ByteRate     uint32
	FrameBytes, Bits   uint16
}

var order = binary.LittleEndian

// Read reads a WAV file, with the mean of its channels.
func Read(path string) (Sound, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Sound{}, err
	}
	sound, err := Decode(data)
	if err != nil {
		return sound, fmt.Errorf("%s: %w", path, err)
	}
	return sound, nil
}

// Decode is [Read] for the contents of a file.
func Decode(data []byte) (Sound, error) {
	const header, unknownSize = 8, 0x7fff0000 // programs that write to a pipe give a size of 0, or at least this
	if len(data) < 12 || string(data[:4]) != "RIFF" && string(data[:4]) != "RF64" || string(data[8:12]) != "WAVE" {
		return Sound{}, errors.New("it is not a WAV file")
	}
	var f format
	for rest := data[12:]; len(rest) >= header; {
		name, size, body := string(rest[:4]), int(order.Uint32(rest[4:])), rest[header:]
		if name == "data" && (size == 0 || size >= unknownSize && size > len(body)) {
			size = len(body)
		}
		if size > len(body) {
			return Sound{}, fmt.Errorf("the file is truncated: its %q has %d of %d bytes", name, len(body), size)
		}
		switch body = body[:size]; name {
		case "fmt ":
			if _, err := binary.Decode(body, order, &f); err != nil {
				return Sound{}, errors.New("its format is cut short")
			}
			if f.Encoding == extensible && len(body) >= 26 {
				f.Encoding = order.Uint16(body[24:])
			}
		case "data":
			return f.decode(body)
		}
		rest = rest[min(header+size+size%2, len(rest)):]
	}
	return Sound{}, errors.New("the file has no samples")
}

func (f format) decode(data []byte) (Sound, error) {
	channels, frame := int(f.Channels), int(f.FrameBytes)
	if channels == 0 || frame == 0 || frame%channels != 0 || f.Rate == 0 || f.Rate > maxRate {
		return Sound{}, errors.New("its format is missing or damaged")
	}
	sample := f.reader(frame / channels)
	if sample == nil {
		return Sound{}, fmt.Errorf("its encoding, number %d with %d bits, is not supported: save it as PCM or floats", f.Encoding, f.Bits)
	}
	sound := Sound{make([]float32, len(data)/frame), int(f.Rate)}
	for i := range sound.Samples {
		sum := 0.0
		for at := i * frame; at < (i+1)*frame; at += frame / channels {
			sum += sample(data[at:])
		}
		sound.Samples[i] = float32(sum / float64(channels))
	}
	return sound, nil
}

// reader returns the function that reads a sample of so many bytes, or nil.
func (f format) reader(size int) func([]byte) float64 {
	switch [2]int{int(f.Encoding), size} {
	case [2]int{pcm, 1}:
		return func(b []byte) float64 { return (float64(b[0]) - 128) / 128 }
	case [2]int{pcm, 2}, [2]int{pcm, 3}, [2]int{pcm, 4}:
		return func(b []byte) float64 {
			var wide [4]byte
			copy(wide[4-size:], b)
			return float64(int32(order.Uint32(wide[:]))) / (1 << 31)
		}
	case [2]int{float, 4}:
		return func(b []byte) float64 { return float64(math.Float32frombits(order.Uint32(b))) }
	case [2]int{float, 8}:
		return func(b []byte) float64 { return math.Float64frombits(order.Uint64(b)) }
	case [2]int{aLaw, 1}:
		return func(b []byte) float64 {
			code := int(b[0] ^ 0x55)
			size := code&15<<4 + 8
			if exponent := code >> 4 & 7; exponent > 0 {
				size = (size + 256) << (exponent - 1)
			}
			return float64(size*(code>>7*2-1)) / (1 << 15)
		}
	case [2]int{muLaw, 1}:
		return func(b []byte) float64 {
			const bias = 132
			code := int(^b[0])
			return float64(((code&15<<3+bias)<<(code>>4&7)-bias)*(1-code>>7*2)) / (1 << 15)
		}
	default:
		return nil
	}
}

// Write writes the sound as a WAV file of 16-bit samples. Those beyond -1 and 1 are clipped.
func (s Sound) Write(w io.Writer) error {
	const headers = 36
	size := 2 * len(s.Samples)
	if s.Rate < 1 || s.Rate > maxRate || size > math.MaxUint32-headers {
		return fmt.Errorf("a WAV file cannot hold %d samples at %d a second", len(s.Samples), s.Rate)
	}
	levels := make([]int16, len(s.Samples))
	for i, x := range s.Samples {
		if math.IsNaN(float64(x)) {
			return fmt.Errorf("sample %d is NaN", i)
		}
		levels[i] = int16(min(max(math.RoundToEven(float64(x)*(1<<15)), math.MinInt16), math.MaxInt16))
	}
	var file bytes.Buffer
	f := format{pcm, 1, uint32(s.Rate), uint32(2 * s.Rate), 2, 16}
	for _, part := range []any{[]byte("RIFF"), uint32(headers + size), []byte("WAVEfmt "), uint32(binary.Size(f)), f, []byte("data"), uint32(size), levels} {
		if err := binary.Write(&file, order, part); err != nil {
			return err
		}
	}
	_, err := file.WriteTo(w)
	return err
}
