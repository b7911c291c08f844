package kernels

var (
	Compilers = compilers
	BaseOf    = baseOf
)
