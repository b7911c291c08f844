package simt

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Region is global memory that a kernel may touch.
type Region struct {
	Name    string
	Address uint64
	Data    []byte
	Written []byte // 1 for each byte of Data that means something
	// ReadOnly forbids stores. Volatile says that the kernel before may still be using the region,
	// until griddepcontrol.wait.
	ReadOnly, Volatile bool
}

// Tensor is a Region that a launch's parameters point to.
type Tensor struct {
	Region
	Offset int // of the pointer
}

// Launch is one call of a Program, within its card's limits.
type Launch struct {
	Grid, Cluster [3]int // in blocks; at least 1 on each axis
	Threads       int
	Shared        int // dynamic bytes
	Parameters    []byte
	Tensors       []Tensor
	// Find returns the allocation at an address that came from no Tensor.
	Find func(address uint64) (Region, bool)
}

// grid is a Launch that is running.
type grid struct {
	*Program
	Launch
	regions []Region // by window, from firstRegionWindow
	atomics sync.Mutex
}

// Run executes a launch. Its error is that of the first cluster that has one.
func (p *Program) Run(l Launch) error {
	g := &grid{Program: p, Launch: l}
	g.Parameters = slices.Clone(l.Parameters)
	for _, v := range p.globals {
		data := append(slices.Clone(v.Initial), make([]byte, v.Bytes-len(v.Initial))...)
		g.addRegion(Region{Name: v.Name, Data: data, Written: slices.Repeat([]byte{1}, len(data)), ReadOnly: true})
	}
	for _, t := range l.Tensors {
		binary.LittleEndian.PutUint64(g.Parameters[t.Offset:], g.addRegion(t.Region))
	}

	total := product(l.Grid) / product(l.Cluster)
	var next atomic.Int64
	var mu sync.Mutex
	var first error
	failed := total
	work := func() {
		c := newCluster(g)
		defer c.recycle()
		for index := int(next.Add(1) - 1); index < total; index = int(next.Add(1) - 1) {
			if err := c.run(index); err != nil {
				next.Store(int64(total))
				mu.Lock()
				defer mu.Unlock()
				if index < failed {
					failed, first = index, err
				}
				return
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), total) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	return first
}

// addRegion moves a region to a window of its own, where it is aligned as it was.
func (g *grid) addRegion(r Region) uint64 {
	const alignment = 256
	r.Address = regionStart(firstRegionWindow+len(g.regions)) + r.Address%alignment
	g.regions = append(g.regions, r)
	return r.Address
}

func product(n [3]int) int { return n[0] * n[1] * n[2] }

// unravel counts along x first.
func unravel(index int, n [3]int) [3]int {
	return [3]int{index % n[0], index / n[0] % n[1], index / n[0] / n[1]}
}

// specialRegisters give a thread's value. Blocks are one-dimensional.
var specialRegisters = func() map[string]func(w *warp, lane int) int {
	all := map[string]func(*warp, int) int{
		"%tid.x":            func(w *warp, lane int) int { return w.index*warpSize + lane },
		"%ntid.x":           func(w *warp, _ int) int { return w.block.cluster.Threads },
		"%laneid":           func(_ *warp, lane int) int { return lane },
		"%cluster_ctarank":  func(w *warp, _ int) int { return w.block.rank },
		"%cluster_nctarank": func(w *warp, _ int) int { return len(w.block.cluster.blocks) },
	}
	for axis, name := range []string{".x", ".y", ".z"} {
		all["%ctaid"+name] = func(w *warp, _ int) int { return w.block.id[axis] }
		all["%nctaid"+name] = func(w *warp, _ int) int { return w.block.cluster.Grid[axis] }
		all["%clusterid"+name] = func(w *warp, _ int) int { return w.block.id[axis] / w.block.cluster.Cluster[axis] }
		all["%cluster_ctaid"+name] = func(w *warp, _ int) int { return w.block.id[axis] % w.block.cluster.Cluster[axis] }
	}
	return all
}()

func (p *Program) special(name string) int {
	if specialRegisters[name] == nil {
		failf("unknown register %s", name)
	}
	if _, found := p.specials[name]; !found {
		p.specials[name] = p.newRegister()
	}
	return p.specials[name]
}

func (w *warp) explain(problem string) error {
	who := fmt.Sprintf("warp %d", w.index)
	if w.lane >= 0 {
		who = fmt.Sprintf("thread %d", w.index*warpSize+w.lane)
	}
	return w.block.cluster.errorAt(w.line, fmt.Sprintf("%s (%s of block %v)", problem, who, w.block.id))
}
