package onnxgo

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// operation is a node of the file, less the name and the domain that the decoder drops.
type operation struct {
	kind            string
	attributes      graph.Attrs
	inputs, outputs []string // "" where omitted
}

// name is that of its first output.
func (op *operation) name() string { return cmp.Or(op.outputs...) }

// versions is a set of opsets of one domain, with a bit for each.
type versions uint64

func between(oldest, newest int) versions { return 1<<(newest+1) - 1<<oldest }

func (v versions) has(opset int) bool { return v>>opset&1 != 0 }

func (v versions) newest() int { return bits.Len64(uint64(v)) - 1 }

// straddle reports whether the set has an opset before this one, and also this one or a later.
func (v versions) straddle(opset int) bool { return v&(1<<opset-1) != 0 && v>>opset != 0 }

// knownVersions returns every opset that Kiln has of a domain.
func knownVersions(domain string) versions {
	return between(1, cmp.Or(ops.NewestOpsets[domain], 1))
}

// reading is what the file must have said of domains and opsets. Each domain is read at the newest
// of its possible opsets.
type reading struct {
	possible map[string]versions // by domain
	domains  []string            // by operation
	custom   []bool              // likewise: the program defines it
}

// infer narrows each domain to the opsets that accept all its operations. stated is the opset of
// ai.onnx, or 0. An operation that fits none is left for the load to report.
func infer(operations []*operation, stated int, custom []ops.Def) reading {
	r := reading{possible: map[string]versions{"": knownVersions("")}}
	if stated != 0 {
		r.possible[""] = between(stated, stated)
	}
	homes := map[string][]string{} // the domains that have an operator, with ai.onnx first
	for _, def := range ops.All() {
		if !slices.Contains(homes[def.Name], def.Domain) {
			homes[def.Name] = append(homes[def.Name], def.Domain)
		}
		r.possible[def.Domain] = cmp.Or(r.possible[def.Domain], knownVersions(def.Domain))
	}
	r.domains, r.custom = make([]string, len(operations)), make([]bool, len(operations))
	undecided := map[int][]string{}
	for i, op := range operations {
		if at := slices.IndexFunc(custom, func(def ops.Def) bool { return def.Name == op.kind }); at >= 0 {
			r.domains[i], r.custom[i] = custom[at].Domain, true
			continue
		}
		domains := homes[op.kind]
		if len(domains) > 1 {
			if fitting := slices.DeleteFunc(slices.Clone(domains), func(d string) bool { return op.fits(d) == 0 }); len(fitting) > 0 {
				domains = fitting
			}
		}
		if len(domains) == 0 {
			continue
		}
		domain := domains[0]
		if r.domains[i] = domain; len(domains) > 1 {
			undecided[i] = domains // so it says nothing of any opset
		} else {
			r.possible[domain] = cmp.Or(r.possible[domain]&op.fits(domain), r.possible[domain])
		}
	}
	for i, domains := range undecided {
		at := slices.IndexFunc(domains, func(d string) bool { return operations[i].fits(d).has(r.possible[d].newest()) })
		r.domains[i] = domains[max(at, 0)]
	}
	return r
}

// fits returns the opsets of a domain that accept the operation's attributes and numbers of operands.
func (op *operation) fits(domain string) (accepted versions) {
	for opset := knownVersions(domain).newest(); opset > 0; opset-- {
		n := &graph.Node{
			Domain: domain, OpType: op.kind, Opset: opset, Attrs: op.attributes,
			Inputs: standIns(op.inputs), Outputs: standIns(op.outputs),
		}
		if ops.Resolve(n) == nil {
			accepted |= 1 << opset
		}
	}
	if domain == "" {
		accepted &= op.legal()
	}
	return accepted
}

// legal covers the numbers of operands that Kiln's definitions accept at more opsets than ONNX does.
func (op *operation) legal() versions {
	switch {
	case op.kind == "Resize" && len(op.inputs) == 2:
		return between(10, 10)
	case op.kind == "BatchNormalization" && len(op.outputs) > 1 && op.attributes["training_mode"] == nil:
		return between(1, 13)
	case len(op.inputs) < 2:
	case op.kind == "Dropout":
		return between(12, ops.MaxOpset)
	case op.kind == "Split" || op.kind == "ReduceSum":
		return between(13, ops.MaxOpset)
	case strings.HasPrefix(op.kind, "Reduce"):
		return between(18, ops.MaxOpset)
	}
	return knownVersions("")
}

func standIns(names []string) []*graph.Value {
	values := make([]*graph.Value, len(names))
	for i, name := range names {
		if name != "" {
			values[i] = &graph.Value{}
		}
	}
	return values
}
