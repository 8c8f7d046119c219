package load

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/source"
	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
)

// locate opens the location's folder as l.Folder. If the location is a file, it returns that file's name.
func (l *loader) locate(ctx context.Context) (name string, err error) {
	location := l.origin.Source
	isMapped := !l.options.NoMmap
	switch {
	case strings.HasPrefix(location, ollama.Scheme):
		var blob string
		blob, l.Notes, err = ollama.Resolve(location)
		if err == nil {
			l.Folder, name, err = source.Locate(blob, isMapped)
		}
		if err != nil && blob != "" {
			err = fmt.Errorf("%s: %w", blob, err)
		}
	case remote.IsAddress(location):
		l.Remote = true
		l.shown = remote.Shown(location)
		l.origin.Source = l.shown
		l.origin.Traffic = &remote.Traffic{}
		l.Folder, name, err = source.LocateRemote(ctx, location, isMapped, l.origin.Cache, l.origin.Traffic)
	default:
		l.origin.Source, err = filepath.Abs(location)
		if err == nil {
			l.Folder, name, err = source.Locate(location, isMapped)
		}
	}
	return name, err
}

// locatePrefix is [loader.locate] for a location that is absent, as the prefix of a TensorFlow checkpoint is.
// If there is no index with that prefix either, it returns the error absent.
func (l *loader) locatePrefix(ctx context.Context, location string, absent error) (string, error) {
	given, shown := l.origin.Source, l.shown
	l.origin.Source = location + tensorflow.IndexSuffix
	index, err := l.locate(ctx)
	l.origin.Source, l.shown = given, shown
	if err != nil {
		return "", absent
	}
	if name := strings.TrimSuffix(index, tensorflow.IndexSuffix); name != "" {
		return name, nil
	}
	_ = l.Folder.Close() // what ends in .index is a folder
	return "", absent
}
