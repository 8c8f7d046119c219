package model

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"tensorfs/cache"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/source/remote"
)

func openRemote(address string, options Options) (*Model, error) {
	shown, c, traffic := remote.Shown(address), cache.New(options.CacheDir, options.CacheSize), &remote.Traffic{}
	folder, name, err := source.LocateRemote(address, c, traffic)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", shown, err)
	}
	return (&Model{source: shown, folder: folder, cache: c, traffic: traffic}).open(shown, name, options)
}

// IsRemote reports whether the model's bytes come over the network.
func (m *Model) IsRemote() bool { return m.traffic != nil }

// Traffic returns the requests made and the bytes received so far.
func (m *Model) Traffic() (requests, bytes int64) {
	if !m.IsRemote() {
		return 0, 0
	}
	return m.traffic.Requests.Load(), m.traffic.Bytes.Load()
}

// atOnce visits remote files side by side, and local ones in turn.
func (m *Model) atOnce(names []string, visit func(i int)) {
	var visits errgroup.Group
	if visits.SetLimit(1); m.IsRemote() {
		visits.SetLimit(64)
	}
	for i := range names {
		visits.Go(func() error { visit(i); return nil })
	}
	_ = visits.Wait() // visits keep their own errors
}

// fetchHeaders has the headers of remote shards fetched at once. Parsing them in turn then finds them in the cache.
func (m *Model) fetchHeaders(names []string) {
	if m.IsRemote() {
		m.atOnce(names, func(i int) {
			if file, err := m.folder.Open(names[i]); err == nil {
				_, _ = parseFile(file, m.folder)
			}
		})
	}
}

// isAbsent counts a refusal too: stores that may not be listed give it for what is not there.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// guess picks a file of a folder that cannot be listed, as on a web server.
func (m *Model) guess() (string, error) {
	names := []string{
		"model.safetensors", "model.safetensors.index.json", "model.zt", "model.gguf",
		"pytorch_model.bin", "pytorch_model.bin.index.json", "model.onnx",
		"adapter_model.safetensors", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors.index.json",
	}
	errs := make([]error, len(names))
	m.atOnce(names, func(i int) { _, errs[i] = m.folder.File(names[i]) })
	for i, err := range errs {
		if !isAbsent(err) {
			return names[i], err
		}
	}
	if !errors.Is(errs[0], fs.ErrNotExist) {
		return "", errs[0]
	}
	return "", fault.Malformed("the folder cannot be listed, and holds none of %s; give the address of the model's file", someOf(names))
}
