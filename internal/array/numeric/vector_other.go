//go:build !amd64 || noasm

package numeric

func vectorKernels() kernelTable { return kernelTable{} }
