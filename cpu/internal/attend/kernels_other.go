//go:build !amd64 && !arm64

package attend

const noAssembly = "attention: a kernel was chosen that exists only in assembly"

func dotRows(*rowArgs) { panic(noAssembly) }

func mixRows(*rowArgs) { panic(noAssembly) }
