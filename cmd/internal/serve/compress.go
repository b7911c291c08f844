package serve

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/kiln/kiln/ops"
)

// leastToCompress spares small replies the cost of setting up a compressor.
const leastToCompress = 8 << 10

// decompress undoes a Content-Encoding. HTTP's "deflate" is the zlib format.
func (in *intake) decompress(body []byte, encoding string) (_ []byte, err error) {
	var source io.Reader
	switch strings.ToLower(encoding) {
	case "", "identity":
		return body, nil
	case "gzip":
		source, err = gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		source, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return nil, refuse(http.StatusUnsupportedMediaType, "the Content-Encoding is %q: want gzip, deflate or none", encoding)
	}
	if err == nil {
		body, err = in.readAll(source)
	}
	if err != nil && !errors.As(err, new(refusal)) {
		return nil, refuse(http.StatusBadRequest, "the body is not valid %s: %w", encoding, err)
	}
	return body, err
}

// preferredEncoding returns gzip or deflate if an Accept-Encoding ranks one of them first among
// those on offer, and otherwise "identity".
func preferredEncoding(accepted string) string {
	best, bestWeight := "identity", 0.0
	for item := range strings.SplitSeq(accepted, ",") {
		name, parameters, _ := mime.ParseMediaType(item)
		weight := 1.0
		if q, ok := parameters["q"]; ok {
			weight, _ = strconv.ParseFloat(q, 64)
		}
		if (name == "gzip" || name == "deflate" || name == "identity") && weight > bestWeight {
			best, bestWeight = name, weight
		}
	}
	return best
}

// newCompressor takes gzip or deflate.
func newCompressor(w io.Writer, encoding string) io.WriteCloser {
	if encoding == "gzip" {
		return ops.Must(gzip.NewWriterLevel(w, gzip.BestSpeed))
	}
	return ops.Must(zlib.NewWriterLevel(w, zlib.BestSpeed))
}
