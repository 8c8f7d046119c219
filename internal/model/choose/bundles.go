package choose

import (
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/names"
)

// A folder can hold many TensorFlow checkpoints, which are called bundles. Each goes by the name of its index.

// chooseBundle picks in a folder of TensorFlow's files, none of which has the extension of another model.
func (c *chooser) chooseBundle(indexes, files, folders []string) (string, error) {
	if choose := c.exportedModel(files, folders); choose != nil {
		c.passOver(tensorflow.Kind, files)
		return choose()
	}
	index, err := c.pickBundle(indexes, files, folders)
	c.Kind = tensorflow.Kind
	c.Others = append(c.Others, without(indexes, index)...)
	return index, err
}

// pickBundle returns the variables of a SavedModel, or else the bundle that was saved last.
func (c *chooser) pickBundle(indexes, files, folders []string) (string, error) {
	hasVariables := slices.Contains(folders, path.Dir(tensorflow.VariablesIndex))
	if len(indexes) == 0 || hasVariables && slices.ContainsFunc(files, tensorflow.IsGraph) {
		return tensorflow.FindVariables(c.Folder)
	}
	if slices.Contains(files, tensorflow.State) {
		index, err := tensorflow.FindLastSaved(c.Folder)
		if err != nil || slices.Contains(indexes, index) {
			return index, err
		}
		if index != "" {
			return "", fault.Malformed("its file %s names %.100q, which is missing; name one that is there: %s",
				tensorflow.State, index, names.Some(indexes))
		}
	}
	prefixOf := func(index string) string { return strings.TrimSuffix(index, tensorflow.IndexSuffix) }
	last := indexes[len(indexes)-1]
	for _, index := range indexes[:len(indexes)-1] {
		if !isSameRun(prefixOf(index), prefixOf(last)) {
			return "", ambiguous(indexes)
		}
	}
	return last, nil
}

// guessBundle is for a folder that cannot be listed. It gives "" if it finds none.
func (c *chooser) guessBundle() (string, error) {
	usual := []string{tensorflow.VariablesIndex, path.Base(tensorflow.VariablesIndex), tensorflow.State}
	for i, err := range c.probe(usual) {
		switch {
		case fault.IsAbsent(err):
		case err == nil && usual[i] == tensorflow.State:
			return tensorflow.FindLastSaved(c.Folder)
		default:
			return usual[i], err
		}
	}
	return "", nil
}
