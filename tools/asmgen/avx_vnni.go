package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var dotOnYMM = regexp.MustCompile(`VPDP(?:BUSD|WSSD) +Y(\d|1[0-5]), Y(\d|1[0-5]), Y(\d|1[0-5])\b`)

// withAVXVNNI spells VPDPBUSD and VPDPWSSD on the registers of AVX2 as bytes. Go's assembler knows only the
// encoding of AVX-512, which processors with AVX-VNNI alone do not run.
func withAVXVNNI(text string) string {
	functions := strings.Split(text, "// func ")
	for i, function := range functions {
		if dotOnYMM.MatchString(function) {
			function = strings.Replace(function, "AVX512VL, AVX512VNNI", "AVX-VNNI", 1)
			functions[i] = dotOnYMM.ReplaceAllStringFunc(function, encodeDot)
		}
	}
	return strings.Join(functions, "// func ")
}

// encodeDot gives the form VEX.256.66.0F38.W0 50 /r, or 52 for words.
func encodeDot(instruction string) string {
	var numbers [3]int
	for i, digits := range dotOnYMM.FindStringSubmatch(instruction)[1:] {
		numbers[i], _ = strconv.Atoi(digits)
	}
	signed, unsigned, sum := numbers[0], numbers[1], numbers[2]
	extensions, second := 0xe2^(sum>>3<<7)^(signed>>3<<5), 0x7d^(unsigned<<3)
	opcode := 0x50
	if strings.HasPrefix(instruction, "VPDPWSSD") {
		opcode = 0x52
	}
	return fmt.Sprintf("LONG $0x%02x%02x%02xc4; BYTE $0x%02x // %s", opcode, second, extensions, 0xc0|sum&7<<3|signed&7, instruction)
}
