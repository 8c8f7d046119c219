package choose

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/names"
)

// guess picks a file of a folder that cannot be listed, as on a web server.
func (c *chooser) guess() (string, error) {
	usual := []string{
		"model.safetensors", "model.safetensors.index.json", "model.zt", "model.gguf",
		"pytorch_model.bin", "pytorch_model.bin.index.json", "model.onnx",
		"adapter_model.safetensors", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors.index.json",
	}
	c.isUnlistable = true
	errs := c.probe(usual)
	for i, err := range errs {
		if !isAbsent(err) {
			return usual[i], err
		}
	}
	marks := slices.Clone(stepPointers)
	for _, kind := range kinds {
		marks = append(marks, kind.Probes...)
	}
	for i, err := range c.probe(marks) {
		switch {
		case isAbsent(err):
		case err != nil:
			return "", err
		case i >= len(stepPointers):
			c.Kind, c.Files = kindOf(marks[i]), marks[i:i+1]
			return "", nil
		default:
			folder, err := c.follow(marks[i], nil)
			if err != nil {
				return "", err
			}
			return c.enter([]string{folder})
		}
	}
	if index, err := c.guessBundle(); index != "" || err != nil {
		c.Kind = tensorflow.Kind
		return index, err
	}
	if c.probesRanks(actor) {
		return c.enter([]string{actor})
	}
	if !errors.Is(errs[0], fs.ErrNotExist) {
		return "", errs[0]
	}
	return "", fault.Malformed("the folder cannot be listed, and holds none of %s; give the address of the model's file", names.Some(usual))
}

// isAbsent counts a refusal too: stores that may not be listed give it for what is not there.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// probe opens files side by side.
func (c *chooser) probe(names []string) []error {
	errs := make([]error, len(names))
	var looks sync.WaitGroup
	for i, name := range names {
		looks.Go(func() { _, errs[i] = c.Folder.File(name) })
	}
	looks.Wait()
	return errs
}
