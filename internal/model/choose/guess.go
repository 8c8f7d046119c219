package choose

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/names"
)

// otherUsualFiles are tried after the names that loaders know.
var otherUsualFiles = []string{"model.zt", "model.gguf", "model.onnx"}

// guess picks a file of a folder that cannot be listed, as on a web server.
func (c *chooser) guess() (string, error) {
	c.isUnlistable = true
	usual := slices.Concat(loaders.Transformers, loaders.PEFT[:1], loaders.Diffusers[:2], otherUsualFiles)
	probed := append(slices.Clone(usual), config.Name)
	errs := c.probe(probed)
	c.files = keep(probed, func(name string) bool { return !isAbsent(errs[slices.Index(probed, name)]) })
	if named, err := c.readConfig(c.files); named != "" || err != nil {
		return named, err
	}
	for _, name := range append(c.loaderOrder(c.files), otherUsualFiles...) {
		if slices.Contains(c.files, name) {
			return name, errs[slices.Index(probed, name)]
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
