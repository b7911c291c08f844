//go:build !linux

package kiln

import "testing"

// Only Linux has the cap.
func underCap(*testing.T) bool { return true }

func capMemory() {}
