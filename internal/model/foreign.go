package model

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// notAModel says what a file is instead, and what to do about it.
func notAModel(head []byte, file tensor.File) error {
	switch {
	case file.Size() == 0:
		return fault.Truncated("the file is empty")
	case strings.HasPrefix(string(head), "version https://git-lfs"):
		return fault.Malformed("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
	}
	return fault.Malformed("not a model in a known format (%s); it starts with %q", formatNames(), head[:min(len(head), 16)])
}

func formatNames() string {
	names := make([]string, len(table))
	for i := range table {
		names[i] = table[i].name
	}
	return strings.Join(names, ", ")
}
