package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Neither avo nor Go's assembler knows AMX or AVX512-BF16. Their instructions go through avo by name,
// with tiles as immediates, and withAMX spells them as bytes once registers have been allocated.

func tileInstruction(opcode string, operands ...Op) {
	Instruction(&ir.Instruction{Opcode: opcode, Operands: operands, Inputs: operands})
}

// toBFloats rounds two vectors into one, low first.
func toBFloats(low, high, dst reg.VecVirtual) {
	Instruction(&ir.Instruction{Opcode: "VCVTNE2PS2BF16", Operands: []Op{low, high, dst}, Inputs: []Op{low, high}, Outputs: []Op{dst}})
}

var (
	unknownToGo = regexp.MustCompile(`\t(LDTILECFG|TILE\w+|TDP\w+|VCVTNE2PS2BF16) *(.*)`)
	address     = regexp.MustCompile(`^(\d*)\((\w+)\)(?:\((\w+)\*1\))?$`)
	general     = strings.Fields("AX CX DX BX SP BP SI DI R8 R9 R10 R11 R12 R13 R14 R15")
)

func withAMX(text string) string {
	return unknownToGo.ReplaceAllStringFunc(text, func(line string) string {
		parts := unknownToGo.FindStringSubmatch(line)
		var spelt []string
		for _, b := range encodeAMX(parts[1], strings.Split(strings.TrimSpace(parts[2]), ", ")) {
			spelt = append(spelt, fmt.Sprintf("BYTE $0x%02x", byte(b)))
		}
		return fmt.Sprintf("\t%s // %s", strings.Join(spelt, "; "), strings.TrimSpace(parts[1]+" "+parts[2]))
	})
}

func encodeAMX(opcode string, operands []string) []int {
	const none, x66, f3, f2, noSource = 0, 1, 2, 3, 0x78
	number := func(i int) int {
		n, err := strconv.ParseInt(strings.TrimLeft(operands[i], "$Z"), 0, 8)
		if err != nil {
			panic(err)
		}
		return int(n)
	}
	// inMemory always has a SIB byte and a displacement of 32 bits, which suit every register.
	inMemory := func(prefix, code, tile int) []int {
		parts := address.FindStringSubmatch(operands[0])
		offset, _ := strconv.Atoi(parts[1])
		base, index := slices.Index(general, parts[2]), slices.Index(general, parts[3])
		if index < 0 {
			index = 4
		}
		return []int{
			0xc4, 0xe2 ^ index>>3<<6 ^ base>>3<<5, noSource | prefix, code, 0x84 | tile<<3, index&7<<3 | base&7,
			offset, offset >> 8, offset >> 16, offset >> 24,
		}
	}
	switch opcode {
	case "LDTILECFG":
		return inMemory(none, 0x49, 0)
	case "TILELOADD":
		return inMemory(f2, 0x4b, number(1))
	case "TILESTORED":
		return inMemory(f3, 0x4b, number(1))
	case "TILERELEASE":
		return []int{0xc4, 0xe2, noSource, 0x49, 0xc0}
	case "TILEZERO":
		return []int{0xc4, 0xe2, noSource | f2, 0x49, 0xc0 | number(0)<<3}
	case "TDPBF16PS": // A, B, sums
		return []int{0xc4, 0xe2, noSource ^ number(1)<<3 | f3, 0x5c, 0xc0 | number(2)<<3 | number(0)}
	case "TDPBUSD":
		return []int{0xc4, 0xe2, noSource ^ number(1)<<3 | x66, 0x5e, 0xc0 | number(2)<<3 | number(0)}
	default: // EVEX.512.F2.0F38.W0 72 /r
		low, high, dst := number(0), number(1), number(2)
		extensions := 0xf2 ^ dst>>3&1<<7 ^ low>>4<<6 ^ low>>3&1<<5 ^ dst>>4<<4
		return []int{0x62, extensions, 0x7f ^ high&15<<3, 0x48 ^ high>>4<<3, 0x72, 0xc0 | dst&7<<3 | low&7}
	}
}
