package choose

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/names"
)

// otherUsualFiles are tried after the names that loaders know.
var otherUsualFiles = []string{"model.zt", "model.gguf", "model.onnx"}

// guess makes the choice in a folder that cannot be listed, as on a web server, by asking for the usual names.
func (c *chooser) guess() (string, error) {
	c.isUnlistable = true
	usual := slices.Concat(loaders.Transformers, loaders.PEFT[:1], loaders.Diffusers[:2], otherUsualFiles)
	probed := append(slices.Clone(usual), config.Name)
	errs := c.probe(probed)
	errOf := func(name string) error { return errs[slices.Index(probed, name)] }
	c.files = keep(probed, func(name string) bool { return !fault.IsAbsent(errOf(name)) })
	if named, err := c.readConfig(c.files); named != "" || err != nil {
		return named, err
	}
	for _, name := range append(c.loaderOrder(c.files), otherUsualFiles...) {
		if slices.Contains(c.files, name) {
			return name, errOf(name)
		}
	}

	marks := slices.Clone(stepPointers)
	for _, kind := range detect.Checkpoints() {
		marks = append(marks, kind.Probes...)
	}
	for i, err := range c.probe(marks) {
		switch {
		case fault.IsAbsent(err):
		case err != nil:
			return "", err
		case slices.Contains(stepPointers, marks[i]):
			folder, err := c.follow(marks[i], nil)
			if err != nil {
				return "", err
			}
			return c.enter(folder)
		default:
			c.Kind = detect.CheckpointOf(marks[i])
			c.Files = []string{marks[i]}
			return "", nil
		}
	}
	if index, err := c.guessBundle(); index != "" || err != nil {
		c.Kind = tensorflow.Kind
		return index, err
	}
	if c.hasRankFiles(actorFolder) {
		return c.enter(actorFolder)
	}
	if !errors.Is(errs[0], fs.ErrNotExist) { // the server refuses everything
		return "", errs[0]
	}
	return "", fault.Malformed(
		"the folder cannot be listed, and holds none of %s; give the address of the model's file", names.Some(usual))
}

// probe opens files in parallel, and returns the error of each.
func (c *chooser) probe(paths []string) []error {
	errs := make([]error, len(paths))
	var requests sync.WaitGroup
	for i, name := range paths {
		requests.Go(func() { _, errs[i] = c.Folder.File(name) })
	}
	requests.Wait()
	return errs
}
