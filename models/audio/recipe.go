package audio

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"
	"gonum.org/v1/gonum/stat"

	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Recipe is how sound is prepared for a model. The zero value gives it as it is.
type Recipe struct {
	Rate       int    `json:"sampling_rate"` // 0 if no file says
	Extractor  string `json:"feature_extractor_type"`
	Normalizes *bool  `json:"do_normalize"`
	Features   int    `json:"feature_size"`
	Frame      int    `json:"n_fft"`
	Hop        int    `json:"hop_length"`
	Seconds    int    `json:"chunk_length"`
}

// ReadRecipe reads a model's preprocessor_config.json. The rate may also come from its config.json, or from
// the MODEL.onnx.json of a Piper voice.
func ReadRecipe(folder *hub.Folder) (*Recipe, error) {
	var other struct {
		Rate  int `json:"sampling_rate"`
		Audio struct {
			Rate int `json:"sample_rate"`
		}
	}
	r := &Recipe{}
	_, voiceErr := folder.Config(filepath.Base(folder.Model)+".json", &other)
	_, configErr := folder.Config("config.json", &other)
	_, err := folder.Preprocessor("feature_extractor", r)
	r.Rate = cmp.Or(r.Rate, other.Audio.Rate, other.Rate)
	return r, errors.Join(err, voiceErr, configErr)
}

// Tensor returns a batch of one sound: float32 of the shape [1,samples], or for Whisper [1,bands,frames].
func (r *Recipe) Tensor(s Sound) (*tensor.Tensor, error) {
	s, err := s.Resample(cmp.Or(r.Rate, s.Rate))
	switch {
	case err != nil:
		return nil, err
	case len(s.Samples) == 0:
		return nil, errors.New("the sound is empty")
	case r.Extractor == "WhisperFeatureExtractor":
		return r.logMel(s)
	case r.Features > 1 || r.Extractor != "" && r.Extractor != "Wav2Vec2FeatureExtractor" && r.Features != 1:
		return nil, fmt.Errorf("the model needs the features of a %s, which Kiln does not compute: give them as a .npy file", r.Extractor)
	}
	t := ops.Must(tensor.FromSlice(s.Samples, 1, len(s.Samples)))
	if !*cmp.Or(r.Normalizes, new(r.Extractor == "Wav2Vec2FeatureExtractor")) {
		return t, nil
	}
	samples := ops.Floats(t)
	mean, variance := stat.PopMeanVariance(samples, nil)
	for i, x := range samples {
		samples[i] = (x - mean) / math.Sqrt(variance+1e-7)
	}
	return ops.Make(tensor.Float32, samples, 1, len(samples)), nil
}

// logMel returns Whisper's spectrogram, of the sound with silence after it up to the model's length.
func (r *Recipe) logMel(s Sound) (*tensor.Tensor, error) {
	bands, size, hop, seconds := cmp.Or(r.Features, 80), cmp.Or(r.Frame, 400), cmp.Or(r.Hop, 160), cmp.Or(r.Seconds, 30)
	length := seconds * s.Rate
	if min(bands, size, hop) < 2 || max(bands, size) > 1<<12 || seconds > 600 || length < max(size, hop) {
		return nil, errors.New("the sizes in preprocessor_config.json are not those of a spectrogram")
	}
	if len(s.Samples) > length {
		return nil, fmt.Errorf("the sound lasts %.1f s, and the model takes %d", float64(len(s.Samples))/float64(s.Rate), seconds)
	}
	frames, filters, transform := length/hop, melFilters(bands, size, s.Rate), fourier.NewFFT(size)
	levels, frame, bins := make([]float64, bands*frames), make([]float64, size), make([]complex128, size/2+1)
	for t := range frames {
		for i := range frame {
			at := t*hop + i - size/2
			if at, frame[i] = min(max(at, -at), 2*(length-1)-at), 0; at < len(s.Samples) { // reflected at both ends
				frame[i] = float64(s.Samples[at]) * (1 - math.Cos(2*math.Pi*float64(i)/float64(size))) / 2
			}
		}
		transform.Coefficients(bins, frame)
		for band, weights := range filters {
			power := 0.0
			for k, z := range bins {
				power += weights[k] * (real(z)*real(z) + imag(z)*imag(z))
			}
			levels[band*frames+t] = math.Log10(max(power, 1e-10))
		}
	}
	floor := slices.Max(levels) - 8
	for i, level := range levels {
		levels[i] = (max(level, floor) + 4) / 4
	}
	return ops.Make(tensor.Float32, levels, 1, bands, frames), nil
}

// melFilters returns triangles of equal area up to 8 kHz, on Slaney's scale, which is linear below 1 kHz.
func melFilters(bands, size, rate int) [][]float64 {
	const knee, top = 15, 8000
	step := math.Log(6.4) / 27
	edge := func(i int) float64 {
		mel := float64(i) / float64(bands+1) * (knee + math.Log(top/1000)/step)
		if mel < knee {
			return mel * 1000 / knee
		}
		return 1000 * math.Exp((mel-knee)*step)
	}
	filters := make([][]float64, bands)
	for band := range filters {
		low, middle, high := edge(band), edge(band+1), edge(band+2)
		for k := range size/2 + 1 {
			hertz := float64(k*rate) / float64(size)
			filters[band] = append(filters[band], max(min((hertz-low)/(middle-low), (high-hertz)/(high-middle)), 0)*2/(high-low))
		}
	}
	return filters
}
