//go:build !amd64

package main

import "github.com/kiln/kiln/internal/cpu/isa"

var loops map[isa.Level]func(turns int)
