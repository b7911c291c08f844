package gpu

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"sync"
)

// Fault identifies something that a kernel can find wrong with its data, such as an index out of
// range. The kernel reports it and carries on, since a trap would ruin the whole context.
type Fault uint32

// faultTable turns reports into errors.
type faultTable struct {
	sync.Mutex
	last     Fault
	explains map[Fault]func(value, limit int64) error
}

// NewFault registers a fault until DropFault. explain gets the lowest value that was reported.
func (c *Card) NewFault(explain func(value, limit int64) error) Fault {
	t := &c.faults
	t.Lock()
	defer t.Unlock()
	if t.explains == nil {
		t.explains = map[Fault]func(int64, int64) error{}
	}
	t.last++
	t.explains[t.last] = explain
	return t.last
}

// DropFault forgets a fault.
func (c *Card) DropFault(f Fault) {
	c.faults.Lock()
	defer c.faults.Unlock()
	delete(c.faults.explains, f)
}

// faultRecord is a stream's FaultRecord, as prelude.cuh declares it. The record is on the device,
// where atomics work; a flag in pinned memory spares a run without faults from reading it.
type faultRecord struct {
	address uint64
	pinned  []byte // the flag, then room for a copy of the record
}

const flagSize, recordSize = 8, 32

func (s *Stream) openFaultRecord() (err error) {
	if s.fault.pinned, err = s.card.context.AllocPinned(flagSize + recordSize); err != nil {
		return err
	}
	if s.fault.address, err = s.card.context.Alloc(recordSize); err != nil {
		return err
	}
	return s.resetFaultRecord()
}

func (s *Stream) resetFaultRecord() error {
	clear(s.fault.pinned)
	record := s.fault.pinned[flagSize:]
	binary.LittleEndian.PutUint64(record[8:], math.MaxInt64)
	binary.LittleEndian.PutUint64(record[24:], uint64(addressOf(s.fault.pinned)))
	return cmp.Or(s.card.context.Upload(s.handle, s.fault.address, record), s.card.context.Synchronize(s.handle))
}

func (s *Stream) closeFaultRecord() (err error) {
	if s.fault.address != 0 {
		err = s.card.context.Free(s.fault.address)
	}
	if s.fault.pinned != nil {
		err = errors.Join(err, s.card.context.FreePinned(s.fault.pinned))
	}
	return err
}

// takeFault returns and clears the first fault that was reported. The stream is idle.
func (s *Stream) takeFault() error {
	if s.fault.pinned[0] == 0 {
		return nil
	}
	record := s.fault.pinned[flagSize:]
	if err := cmp.Or(s.card.context.Download(s.handle, record, s.fault.address), s.card.context.Synchronize(s.handle)); err != nil {
		return err
	}
	word := func(i int) int64 { return int64(binary.LittleEndian.Uint64(record[8*i:])) }
	s.card.faults.Lock()
	explain := s.card.faults.explains[Fault(word(0))]
	s.card.faults.Unlock()
	return errors.Join(explain(word(1), word(2)), s.resetFaultRecord())
}
