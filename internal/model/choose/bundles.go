package choose

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/names"
)

// A TensorFlow bundle goes by its index. Unlike other checkpoints, a folder can hold many, and the name of one is no file.

// givenBundle returns the index that a name which the user gave stands for, or "".
func (c *chooser) givenBundle(name string) (string, error) {
	_, err := c.Folder.File(name)
	if index := name + tensorflow.IndexSuffix; isAbsent(err) || name == tensorflow.State { // which is a usual prefix too
		if is, err := c.isBundle(index); is || err != nil {
			return index, err
		}
	}
	switch index := tensorflow.IndexOfData(name); {
	case err != nil:
	case index != "":
		return "", fault.Unsupported("this is bare data of a TensorFlow checkpoint, which only %s describes; give that file", c.Folder.Path(index))
	case tensorflow.IsGraph(name):
		return c.variables()
	case name == tensorflow.State:
		return c.lastSaved()
	case strings.HasSuffix(name, tensorflow.IndexSuffix):
		if is, err := c.isBundle(name); is || err != nil {
			return name, err
		}
	}
	return "", nil
}

// isBundle goes by an index's content or else, as that may be damaged, by the data beside it.
func (c *chooser) isBundle(index string) (bool, error) {
	is, err := c.isIndex(index)
	if isAbsent(err) {
		return false, nil
	} else if is || isReadFailure(err) {
		return is, err
	}
	files, _, _ := c.Folder.List("")
	return slices.ContainsFunc(files, func(name string) bool { return tensorflow.IndexOfData(name) == index }), nil
}

func (c *chooser) isIndex(name string) (bool, error) {
	file, err := c.Folder.File(name)
	if err != nil {
		return false, err
	}
	return tensorflow.IsIndex(file)
}

// bundles returns, in natural order, the indexes of the bundles that a folder has any file of.
func (c *chooser) bundles(folder string, files []string) []string {
	withData := bundlesByName(files)
	indexes := slices.Clone(withData)
	looks := 32 // a data set can have an .index for each of its files
	for _, name := range files {
		if _, hasData := slices.BinarySearch(withData, name); strings.HasSuffix(name, tensorflow.IndexSuffix) && !hasData && looks > 0 {
			looks--
			if is, _ := c.isIndex(path.Join(folder, name)); is {
				indexes = append(indexes, name)
			}
		}
	}
	slices.SortFunc(indexes, names.Compare)
	return indexes
}

// chooseBundle picks in a folder of TensorFlow's files, none of which has the extension of another model.
func (c *chooser) chooseBundle(indexes, files, folders []string) (string, error) {
	if choose := c.otherModel(files, folders); choose != nil {
		c.passOver(tensorflow.Kind, files)
		return choose()
	}
	index, err := c.pickBundle(indexes, files, folders)
	c.Kind, c.Others = tensorflow.Kind, append(c.Others, slices.DeleteFunc(indexes, func(other string) bool { return other == index })...)
	return index, err
}

func (c *chooser) pickBundle(indexes, files, folders []string) (string, error) {
	if len(indexes) == 0 || slices.ContainsFunc(files, tensorflow.IsGraph) && slices.Contains(folders, path.Dir(tensorflow.VariablesIndex)) {
		return c.variables()
	}
	if slices.Contains(files, tensorflow.State) {
		if index, err := c.lastSaved(); err != nil || slices.Contains(indexes, index) {
			return index, err
		} else if index != "" {
			return "", fault.Malformed("its file %s names %.100q, which is missing; name one that is there: %s", tensorflow.State, index, names.Some(indexes))
		}
	}
	last := indexes[len(indexes)-1]
	for _, index := range indexes[:len(indexes)-1] {
		if !isSameRun(strings.TrimSuffix(index, tensorflow.IndexSuffix), strings.TrimSuffix(last, tensorflow.IndexSuffix)) {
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
		case isAbsent(err):
		case err == nil && usual[i] == tensorflow.State:
			return c.lastSaved()
		default:
			return usual[i], err
		}
	}
	return "", nil
}

func (c *chooser) variables() (string, error) {
	if _, err := c.Folder.File(tensorflow.VariablesIndex); isAbsent(err) {
		return "", fault.Malformed("this SavedModel lacks %s; constants that are frozen into a graph are not read", c.Folder.Path(tensorflow.VariablesIndex))
	}
	return tensorflow.VariablesIndex, nil
}

func (c *chooser) lastSaved() (index string, err error) {
	state, err := c.Folder.File(tensorflow.State)
	if err == nil {
		index, err = tensorflow.LastSaved(state)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", c.Folder.Path(tensorflow.State), err)
	}
	return index, nil
}
