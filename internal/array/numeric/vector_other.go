//go:build !(amd64 || arm64) || noasm

package numeric

func vectorKernels() kernelTable { return kernelTable{} }
