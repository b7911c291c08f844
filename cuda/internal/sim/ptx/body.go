package ptx

import (
	"strings"
	"unicode"
)

// scope holds the names of a module, a function, or a block in braces.
type scope struct {
	outer     *scope
	variables map[string]*Variable
	labels    map[string]int
	bits      map[string]int // of a register, or of those that share a prefix, as %r<9> declares
	registers map[string]int // those that have been used
}

func newScope(outer *scope) *scope {
	return &scope{outer, map[string]*Variable{}, map[string]int{}, map[string]int{}, map[string]int{}}
}

// jump is a branch whose label may be yet to come.
type jump struct {
	from  int
	label string
	scope *scope
}

// returnLabel stands at the end of each function. No label of the text can have a space.
const returnLabel = "the end"

// expand appends a function's code, with the caller's variables for its results and parameters.
func (p *parser) expand(f *function, results, arguments []*Variable) {
	const maxDepth = 16
	if p.depth++; p.depth > maxDepth {
		p.fail("recursion is not simulated")
	}
	if len(results) != len(f.results) || len(arguments) != len(f.parameters) {
		p.fail("the call does not match its function")
	}
	s, resume := newScope(p.module), p.at
	for i, v := range f.results {
		s.variables[v.Name] = results[i]
	}
	for i, v := range f.parameters {
		s.variables[v.Name] = arguments[i]
	}
	p.at = f.body
	p.block(s)
	s.labels[returnLabel] = len(p.kernel.Code)
	p.at = resume
	p.depth--
}

func (p *parser) block(s *scope) {
	for !p.accept("}") {
		switch word := p.next(); {
		case word == "{":
			p.block(newScope(s))
		case word == ".reg":
			p.registers(s)
		case word == ".shared":
			p.declare(s, Shared)
		case word == ".local", word == ".param":
			p.declare(s, Local)
		case word == ".pragma", word == ".loc":
			p.skipLine()
		case word[0] == '.':
			p.fail("unknown directive %s", word)
		case strings.HasSuffix(word, ":"):
			s.labels[strings.TrimSuffix(word, ":")] = len(p.kernel.Code)
		case word == "@":
			guard := p.operand(s)
			p.instruction(s, &guard, p.next())
		default:
			p.instruction(s, nil, word)
		}
	}
}

func (p *parser) registers(s *scope) {
	bits := p.typeBits()
	p.each(";", func() {
		name := p.next()
		if p.accept("<") {
			name += "<>"
			p.integer()
			p.expect(">")
		}
		s.bits[name] = bits
	})
}

func (p *parser) instruction(s *scope, guard *Operand, word string) {
	parts := strings.Split(word, ".")
	in := Instruction{Line: p.line(), Guard: guard, Opcode: parts[0], Modifiers: parts[1:]}
	switch {
	case guard == nil && (word == "call" || word == "call.uni"):
		p.call(s)
		return
	case in.Opcode == "ret" && p.depth == 1:
		in.Opcode = "exit"
		p.expect(";")
	case in.Opcode == "ret", in.Opcode == "bra":
		label := returnLabel
		if in.Opcode == "bra" {
			label = p.next()
		}
		p.expect(";")
		in.Opcode, p.jumps = "bra", append(p.jumps, jump{len(p.kernel.Code), label, s})
	default:
		p.each(";", func() { in.Operands = append(in.Operands, p.operand(s)) })
	}
	p.kernel.Code = append(p.kernel.Code, in)
}

func (p *parser) call(s *scope) {
	variables := func() (list []*Variable) {
		if p.accept("(") {
			p.each(")", func() {
				o := p.operand(s)
				if o.Kind != Symbol {
					p.fail("a call takes only .param variables here")
				}
				list = append(list, o.Variable)
			})
		}
		return list
	}
	results := variables()
	p.accept(",")
	name := p.next()
	p.accept(",")
	arguments := variables()
	p.expect(";")
	if p.functions[name] == nil {
		p.fail("unknown function %s", name)
	}
	p.expand(p.functions[name], results, arguments)
}

func (p *parser) operand(s *scope) Operand {
	switch first := p.peek()[0]; {
	case first == '-' || unicode.IsDigit(rune(first)):
		return p.number()
	case p.accept("_"):
		return Operand{Kind: Sink}
	case p.accept("!"):
		o := p.operand(s)
		o.Negated = true
		return o
	case p.accept("{"):
		o := Operand{Kind: Vector}
		p.each("}", func() { o.List = append(o.List, p.operand(s)) })
		return o
	case p.accept("["):
		o := Operand{Kind: Address, List: []Operand{p.operand(s)}}
		if p.accept("+") || p.peek() == "-" {
			o.Bits = p.number().Bits
		}
		p.expect("]")
		return o
	}
	o := p.named(s, p.next())
	if p.accept("|") {
		return Operand{Kind: Pair, List: []Operand{o, p.operand(s)}}
	}
	return o
}

// named numbers registers as they are first used, since compilers declare many more than they use.
func (p *parser) named(s *scope, name string) Operand {
	for ; s != nil; s = s.outer {
		if index, used := s.registers[name]; used {
			return Operand{Kind: Register, Index: index}
		}
		if v := s.variables[name]; v != nil {
			return Operand{Kind: Symbol, Variable: v}
		}
		if bits := max(s.bits[name], s.bits[strings.TrimRight(name, "0123456789")+"<>"]); bits > 0 {
			s.registers[name], p.kernel.Registers = len(p.kernel.Registers), append(p.kernel.Registers, bits)
			return Operand{Kind: Register, Index: s.registers[name]}
		}
	}
	if name[0] != '%' {
		p.fail("%s is not declared", name)
	}
	return Operand{Kind: Special, Name: name}
}

func (p *parser) resolveJumps() {
	for _, j := range p.jumps {
		in := &p.kernel.Code[j.from]
		for s := j.scope; in.Operands == nil; s = s.outer {
			if s == nil {
				panic(&Error{Line: in.Line, Problem: "there is no label " + j.label})
			}
			if target, found := s.labels[j.label]; found {
				in.Operands = []Operand{{Kind: Label, Index: target}}
			}
		}
	}
}
