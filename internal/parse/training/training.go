// Package training is what the readers of training checkpoints share. Such a checkpoint is a folder, with
// each tensor cut into pieces across the files of many ranks. The readers lie beneath, and package choose lists them.
//
// A reader opens every file that it needs, so that a missing or short one refuses the model by name, and reads
// headers only. Its tensors are stored parts or come from array.Assemble. Paths in a checkpoint are untrusted.
package training

import (
	"context"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// A Kind is one layout of checkpoint.
type Kind struct {
	// Name is for messages: "a PyTorch Distributed Checkpoint".
	Name string
	// Marks reports whether a folder that has a file of this name is such a checkpoint, perhaps a broken one.
	Marks func(file string) bool
	// StandsFor, if set, reports whether a file that the user gives means the whole checkpoint.
	StandsFor func(file string) bool
	// HasTorchFiles says that its folder holds files of torch.save, such as an optimizer's, which are no model.
	HasTorchFiles bool
	// Probes are the names of files that mark it where a folder cannot be listed.
	Probes []string
	// Read describes the checkpoint. Its errors name the file where that is not the folder itself.
	Read func(context.Context, *Folder) (*tensor.Model, error)
}

// A Folder is a checkpoint that is being read.
type Folder struct {
	*source.Folder
	// Files and Folders are its listing. If it cannot be listed, Files has just the probes that were found.
	Files, Folders []string
	Given          string // the file that the user gave, or ""
	Notes          *model.Notes
}

// About makes an error name a file of the folder.
func (f *Folder) About(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", f.Path(name), err)
}

// ReadFile returns a small file whole. Its errors name the file.
func (f *Folder) ReadFile(name string, most limit.Limit) ([]byte, error) {
	file, err := f.Open(name)
	if err != nil {
		return nil, err
	}
	if err := most.Check(uint64(file.Size())); err != nil {
		return nil, f.About(name, err)
	}
	data := make([]byte, file.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, file.Size()), data)
	return data, f.About(name, err)
}
