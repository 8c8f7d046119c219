//go:build !amd64 || noasm

package ggml

import "tensorfs/formats/tensor"

func vectorKernels() map[tensor.DType]kernel { return nil }
