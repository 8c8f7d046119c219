package choose

import (
	"errors"
	"io/fs"
	"sync"

	"tensorfs/internal/names"
	"tensorfs/internal/parse/fault"
)

// guess picks a file of a folder that cannot be listed, as on a web server.
func (c *chooser) guess() (string, error) {
	usual := []string{
		"model.safetensors", "model.safetensors.index.json", "model.zt", "model.gguf",
		"pytorch_model.bin", "pytorch_model.bin.index.json", "model.onnx",
		"adapter_model.safetensors", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors.index.json",
	}
	errs := make([]error, len(usual))
	var looks sync.WaitGroup
	for i, name := range usual {
		looks.Go(func() { _, errs[i] = c.Folder.File(name) })
	}
	looks.Wait()
	for i, err := range errs {
		if !isAbsent(err) {
			return usual[i], err
		}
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
