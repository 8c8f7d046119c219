package tensorflow

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
)

// A bundle is an index and its data files. Unlike other checkpoints, a folder can hold many, and users know
// each by a prefix, which is no file. Here a bundle goes by the name of its index.

// IndexFor returns the index that a name which the user gave stands for, or "" if it is not TensorFlow's.
// The name may be a prefix, an index, a [State] file or the graph of a SavedModel.
func IndexFor(folder *source.Folder, name string) (string, error) {
	_, openErr := folder.File(name)
	if fault.IsAbsent(openErr) || name == State { // which is a usual prefix too
		if is, err := isBundle(folder, name+IndexSuffix); is || err != nil {
			return name + IndexSuffix, err
		}
	}
	switch index := IndexOfData(name); {
	case openErr != nil:
	case index != "":
		return "", fault.Unsupported(
			"this is bare data of a TensorFlow checkpoint, which only %s describes; give that file", folder.Path(index))
	case IsGraph(name):
		return FindVariables(folder)
	case name == State:
		return FindLastSaved(folder)
	case strings.HasSuffix(name, IndexSuffix):
		if is, err := isBundle(folder, name); is || err != nil {
			return name, err
		}
	}
	return "", nil
}

// isBundle goes by an index's content or else, as that may be damaged, by the data beside it.
func isBundle(folder *source.Folder, index string) (bool, error) {
	is, err := isIndexAt(folder, index)
	if fault.IsAbsent(err) {
		return false, nil
	}
	if is || fault.IsReadFailure(err) {
		return is, err
	}
	files, _, _ := folder.List("") // not every folder can be listed
	return slices.Contains(IndexesOfData(files), index), nil
}

func isIndexAt(folder *source.Folder, name string) (bool, error) {
	file, err := folder.File(name)
	if err != nil {
		return false, err
	}
	return IsIndex(file)
}

// IndexesOfData returns, sorted, the indexes that the data files among these belong to.
func IndexesOfData(files []string) (indexes []string) {
	for _, name := range files {
		if index := IndexOfData(name); index != "" {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return slices.Compact(indexes)
}

// FindIndexes returns, in natural order, the indexes of the bundles that a subfolder has any file of.
// files is its listing.
func FindIndexes(folder *source.Folder, subfolder string, files []string) []string {
	withData := IndexesOfData(files)
	indexes := slices.Clone(withData)
	readsLeft := 32 // a data set can have an .index for each of its files
	for _, name := range files {
		_, hasData := slices.BinarySearch(withData, name)
		if hasData || !strings.HasSuffix(name, IndexSuffix) || readsLeft == 0 {
			continue
		}
		readsLeft--
		if is, _ := isIndexAt(folder, path.Join(subfolder, name)); is {
			indexes = append(indexes, name)
		}
	}
	slices.SortFunc(indexes, names.Compare)
	return indexes
}

// FindVariables returns the index of the SavedModel in a folder.
func FindVariables(folder *source.Folder) (string, error) {
	if _, err := folder.File(VariablesIndex); fault.IsAbsent(err) {
		return "", fault.Malformed("this SavedModel lacks %s; constants that are frozen into a graph are not read",
			folder.Path(VariablesIndex))
	}
	return VariablesIndex, nil
}

// FindLastSaved is [LastSaved] for the [State] file of a folder. Its errors name that file.
func FindLastSaved(folder *source.Folder) (index string, err error) {
	state, err := folder.File(State)
	if err == nil {
		index, err = LastSaved(state)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", folder.Path(State), err)
	}
	return index, nil
}
