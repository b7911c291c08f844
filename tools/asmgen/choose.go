package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
)

// choose emits a function that jumps to one of several kernels, by its place in the list.
// Calling through a table of Go function values would move the arguments to the heap.
func (t target) choose(name, structName string, kernels []string) {
	t.function(name, "func(args *struct{ "+structName+" bool }, kernel int)")
	chosen := Load(Param("kernel"), GP64())
	for i, kernel := range kernels {
		CMPQ(chosen, U8(i))
		JNE(LabelRef(fmt.Sprint("not", i)))
		Instruction(&ir.Instruction{Opcode: "JMP", IsTerminal: true, Operands: []Op{NewDataAddr(Symbol{Name: "·" + kernel + t.suffix}, 0)}})
		Label(fmt.Sprint("not", i))
	}
	RET()
}

// neonChoose is choose for arm64.
func neonChoose(name, structName string, kernels []string) {
	arm.Function(name+neon.suffix, "args *"+structName, "kernel int")
	chosen := neonParam("kernel")
	for i, kernel := range kernels {
		arm.If(arm.Equal(chosen, i), func() { arm.TailCall(kernel + neon.suffix) })
	}
}
