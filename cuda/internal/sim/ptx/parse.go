package ptx

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

// function is a definition whose body is read anew for each call.
type function struct {
	results, parameters []*Variable
	maxThreads          int
	body                int // its first token
}

type parser struct {
	tokens
	kernel    *Kernel
	module    *scope
	functions map[string]*function
	jumps     []jump
	depth     int // of calls
}

// Parse returns the named entry point of a module.
func Parse(text, name string) (_ *Kernel, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *Error:
			failure.Kernel, err = name, failure
		default:
			panic(failure)
		}
	}()
	p := &parser{tokens: scan(text), kernel: &Kernel{Name: name}, module: newScope(nil), functions: map[string]*function{}}
	for !p.done() {
		p.directive()
	}
	entry := p.functions[name]
	if entry == nil {
		return nil, fmt.Errorf("the module has no kernel %s", name)
	}
	p.kernel.Parameters, p.kernel.MaxThreads = entry.parameters, entry.maxThreads
	p.expand(entry, nil, entry.parameters)
	p.kernel.Code = append(p.kernel.Code, Instruction{Line: p.list[len(p.list)-1].line, Opcode: "exit"})
	p.resolveJumps()
	return p.kernel, nil
}

func (p *parser) directive() {
	switch word := p.next(); word {
	case ".version", ".file":
		p.skipLine()
	case ".address_size":
		p.expect("64")
	case ".target":
		target, specific := strings.CutSuffix(strings.TrimPrefix(p.next(), "sm_"), "a")
		capability, err := strconv.Atoi(target)
		if err != nil {
			p.fail("unknown target %s", target)
		}
		p.kernel.Capability, p.kernel.Specific = capability, specific
	case ".section":
		p.next()
		p.expect("{")
		p.skipBlock()
	case ".visible", ".extern", ".weak":
	case ".global", ".const":
		p.declare(p.module, Global)
	case ".shared":
		p.declare(p.module, Shared)
	case ".entry", ".func":
		p.function()
	default:
		p.fail("unknown directive %s", word)
	}
}

func (p *parser) function() {
	f := &function{results: p.parameters()}
	name := p.next()
	f.parameters = p.parameters()
	for !p.accept("{") {
		switch word := p.next(); word {
		case ";": // only a declaration
			return
		case ".maxntid", ".reqntid":
			for f.maxThreads = p.integer(); p.accept(","); {
				f.maxThreads *= p.integer()
			}
		case ".minnctapersm", ".maxnreg", ".explicitcluster", ".reqnctapercluster":
			p.skipLine()
		default:
			p.fail("unknown directive %s", word)
		}
	}
	f.body, p.functions[name] = p.at, f
	p.skipBlock()
}

func (p *parser) parameters() (list []*Variable) {
	if p.accept("(") {
		p.each(")", func() {
			p.expect(".param")
			list = append(list, p.variable(Param))
		})
	}
	return list
}

func (p *parser) declare(s *scope, space Space) {
	v := p.variable(space)
	p.expect(";")
	s.variables[v.Name] = v
}

// typeBits reads a type such as .f32 or .pred.
func (p *parser) typeBits() int {
	word := p.next()
	if word == ".pred" {
		return 1
	}
	bits, _ := strconv.Atoi(strings.TrimLeft(word, ".bsuf"))
	if bits != 8 && bits != 16 && bits != 32 && bits != 64 {
		p.fail("unknown type %s", word)
	}
	return bits
}

func (p *parser) variable(space Space) *Variable {
	v := &Variable{Space: space}
	if p.accept(".align") {
		v.Alignment = p.integer()
	}
	element := p.typeBits() / 8
	v.Bytes, v.Alignment = element, max(v.Alignment, element)
	if p.accept(".ptr") { // says what the pointer points to
		if p.accept(".global"); p.accept(".align") {
			p.integer()
		}
	}
	v.Name = p.next()
	if p.accept("[") {
		if v.Dynamic = p.accept("]"); !v.Dynamic {
			v.Bytes *= p.integer()
			p.expect("]")
		}
	}
	if p.accept("=") {
		value := func() {
			v.Initial = append(v.Initial, binary.LittleEndian.AppendUint64(nil, p.number().Bits)[:element]...)
		}
		if p.accept("{") {
			p.each("}", value)
		} else {
			value()
		}
	}
	return v
}
