//go:build !linux || !amd64

package isa

// HasAMX reports false: AMX has been tested only under Linux.
func HasAMX() bool { return false }
