// Package gorgoniacu runs models inside a program that uses gorgonia.org/cu: on its context, and on
// its device buffers without a copy.
//
// Build with -tags cu. That needs cgo and the CUDA 12 headers, and the program then does not start
// without the driver; all three come from package cu.
package gorgoniacu
