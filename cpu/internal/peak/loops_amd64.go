package main

import "github.com/kiln/kiln/internal/host/isa"

var loops = map[isa.Level]func(turns int){isa.AVX2: loopAVX2, isa.AVX512: loopAVX512}

func loopAVX2(turns int)
func loopAVX512(turns int)
