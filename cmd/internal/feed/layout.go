package feed

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
)

// Layout names the order of a picture's axes. An input of rank 3 has no N where it has a C.
type Layout string

// The layouts.
const (
	ChannelsFirst Layout = "nchw"
	ChannelsLast  Layout = "nhwc"
	NoChannels    Layout = "nhw"
)

// axes is where an input wants the parts of a picture.
type axes struct {
	rank        int
	channels    int
	channelAxis int // -1 if it has none
	heightAxis  int // the width follows
}

func axesOf(declared graph.Type, layout Layout) (a axes, err error) {
	shape := declared.Shape
	if !declared.Ranked {
		if shape = graph.UnknownShape(4); layout == NoChannels {
			shape = shape[1:]
		}
	}
	rank := len(shape)
	if rank != 3 && rank != 4 {
		return a, errors.New("a picture needs an input of rank 3 or 4")
	}
	if layout == "" {
		if layout, err = evidentLayout(shape); err != nil {
			return a, err
		}
	}
	switch {
	case layout == NoChannels && rank == 3:
		return axes{rank, 1, -1, 1}, nil
	case layout == ChannelsFirst && mayBeChannels(shape[rank-3]):
		return axes{rank, channelCount(shape[rank-3]), rank - 3, rank - 2}, nil
	case layout == ChannelsLast && mayBeChannels(shape[rank-1]):
		return axes{rank, channelCount(shape[rank-1]), rank - 1, rank - 3}, nil
	default:
		return a, fmt.Errorf("--layout %s does not suit this shape: a picture has 1, 3 or 4 channels", layout)
	}
}

// evidentLayout goes by the sizes of the dimensions, and then by their names.
func evidentLayout(shape graph.Shape) (Layout, error) {
	first, last := shape[len(shape)-3], shape[len(shape)-1]
	for _, isChannels := range []func(graph.Dim) bool{hasChannelCount, hasChannelName} {
		switch atFirst, atLast := isChannels(first), isChannels(last); {
		case atFirst && atLast:
			return "", errAmbiguousLayout
		case atFirst:
			return ChannelsFirst, nil
		case atLast:
			return ChannelsLast, nil
		}
	}
	switch atFirst, atLast := mayBeChannels(first), mayBeChannels(last); {
	case atFirst && atLast:
		return "", errAmbiguousLayout
	case atFirst && len(shape) == 3: // a batch of grey pictures
		return NoChannels, nil
	case atFirst:
		return ChannelsFirst, nil
	case atLast:
		return ChannelsLast, nil
	default:
		return "", errors.New("no dimension suits a picture's 1, 3 or 4 channels")
	}
}

var errAmbiguousLayout = errors.New("the shape does not show which axis holds the channels: give --layout nchw, nhwc or nhw")

// channelCount returns the size of a dimension, which is RGB's if it is dynamic.
func channelCount(d graph.Dim) int {
	if n, fixed := d.Int(); fixed {
		return n
	}
	return 3
}

func mayBeChannels(d graph.Dim) bool { return slices.Contains([]int{1, 3, 4}, channelCount(d)) }

func hasChannelCount(d graph.Dim) bool { return d.Is(1) || d.Is(3) || d.Is(4) }

func hasChannelName(d graph.Dim) bool {
	name := strings.ToLower(d.String())
	return name == "c" || strings.Contains(name, "chan")
}
