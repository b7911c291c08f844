//go:build !amd64

package main

import "github.com/kiln/kiln/internal/host/isa"

var loops map[isa.Level]func(turns int)
