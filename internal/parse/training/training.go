// Package training holds what the readers of training checkpoints share. Such a checkpoint is a folder in which each
// tensor is cut into pieces across the files of many ranks. Each reader is a package under formats that exports a Kind.
//
// A reader opens every file that it needs, so that a missing or short file is reported by name when the model is
// opened, but it reads only headers. Its tensors are stored parts or come from array.Assemble. Paths that a checkpoint
// contains are untrusted.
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
	// StandsFor, if set, reports whether opening this file should open the whole checkpoint.
	StandsFor func(file string) bool
	// RefuseAlone, if set, fails for a file of the checkpoint that must not be opened as a model of its own.
	RefuseAlone func(folder *source.Folder, file string) error
	// HasTorchFiles says that its folder holds torch.save files, such as an optimizer's, that are not models.
	HasTorchFiles bool
	// Probes are the file names to try, to recognise the checkpoint where a folder cannot be listed (over HTTP).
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

// About prefixes err with the path of a file in the folder. It returns nil if err is nil.
func (f *Folder) About(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", f.Path(name), err)
}

// ReadFile returns a small file whole. Its errors name the file.
func (f *Folder) ReadFile(name string, maxSize limit.Limit) ([]byte, error) {
	file, err := f.Open(name)
	if err != nil {
		return nil, err
	}
	if err := maxSize.Check(uint64(file.Size())); err != nil {
		return nil, f.About(name, err)
	}
	data := make([]byte, file.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, file.Size()), data)
	return data, f.About(name, err)
}
