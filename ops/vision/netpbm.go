package vision

import (
	"bytes"
	"image"
	"math"
)

// netpbm reads the fields of a PBM, PGM or PPM file. Each is -1 if it is missing or malformed.
type netpbm struct{ rest []byte }

const netpbmSpace = " \t\n\v\f\r"

// number reads at most this many decimal digits, after any white space and comments.
func (r *netpbm) number(digits int) int {
	for r.rest = bytes.TrimLeft(r.rest, netpbmSpace); bytes.HasPrefix(r.rest, []byte("#")); {
		_, r.rest, _ = bytes.Cut(r.rest, []byte("\n"))
		r.rest = bytes.TrimLeft(r.rest, netpbmSpace)
	}
	n := -1
	for ; digits > 0 && len(r.rest) > 0 && r.rest[0] >= '0' && r.rest[0] <= '9'; digits-- {
		n, r.rest = max(n, 0)*10+int(r.rest[0]-'0'), r.rest[1:]
	}
	return n
}

// binary reads a big-endian number.
func (r *netpbm) binary(size int) int {
	if len(r.rest) < size {
		return -1
	}
	n := 0
	for _, b := range r.rest[:size] {
		n = n<<8 | int(b)
	}
	r.rest = r.rest[size:]
	return n
}

// decodeNetpbm returns nil unless the file is a sound image of one of the kinds P1 to P6.
func decodeNetpbm(file []byte) image.Image {
	const digits = 9 // within any int
	if len(file) < 2 || file[0] != 'P' || file[1] < '1' || file[1] > '6' {
		return nil
	}
	r, kind := &netpbm{file[2:]}, int(file[1]-'1')
	bitmap, coloured, raw := kind%3 == 0, kind%3 == 2, kind >= 3
	width, height, white := r.number(digits), r.number(digits), 1
	if !bitmap {
		white = r.number(digits)
	}
	r.binary(1) // the white space that ends the header
	if width < 1 || height < 1 || white < 1 || white > math.MaxUint16 || int64(width)*int64(height) > min(8*int64(len(r.rest)), maxPixels) {
		return nil
	}
	var packed int
	sample := func(x int) int {
		switch {
		case !raw && bitmap:
			return r.number(1)
		case !raw:
			return r.number(digits)
		case !bitmap:
			return r.binary(1 + min(white>>8, 1))
		case x%8 == 0:
			if packed = r.binary(1); packed < 0 {
				return -1
			}
		}
		return packed >> (7 - x%8) & 1
	}
	picture := image.NewNRGBA(image.Rect(0, 0, width, height))
	for i := range width * height {
		var level int
		for channel := range 3 {
			if channel == 0 || coloured {
				if level = sample(i % width); level < 0 || level > white {
					return nil
				}
				if bitmap {
					level = 1 - level // ink is black
				}
			}
			picture.Pix[4*i+channel] = uint8((level*math.MaxUint8 + white/2) / white)
		}
		picture.Pix[4*i+3] = math.MaxUint8
	}
	return picture
}
