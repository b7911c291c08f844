package vec

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/tensor"
)

//go:generate go run -C ../../../tools ./asmgen convert vec

const convertLanes = 8

// Converter returns the kernel that casts with vectors and leaves the last few columns to rest,
// which casts alike. It returns nil if the level has no vector form of the cast.
func Converter(level isa.Level, from, to tensor.DType, rest Kernel) Kernel {
	convert := conversion(level, from, to)
	if convert == nil {
		return nil
	}
	size := to.Size()
	return func(args *Args) {
		dst, src, cols := args.Dst, args.In[0], args.Cols
		if whole := cols &^ (convertLanes - 1); whole > 0 && src.Step != 0 {
			for row := range args.Rows {
				convert((*byte)(unsafe.Add(dst.Ptr, row*dst.Row)), (*byte)(unsafe.Add(src.Ptr, row*src.Row)), whole/convertLanes)
			}
			if whole == cols {
				return
			}
			args.Dst.Ptr, args.In[0].Ptr, args.Cols = unsafe.Add(dst.Ptr, whole*size), unsafe.Add(src.Ptr, whole*src.Step), cols-whole
		}
		rest(args)
		args.Dst, args.In[0], args.Cols = dst, src, cols
	}
}
