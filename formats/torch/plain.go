package torch

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

var errOutsideStorage = fault.Unsupported("its pickle refers to data outside it; " +
	"the data.pkl of an unzipped checkpoint must keep its name and the folder data/ beside it")

// ParsePickle describes the arrays in a file that pickle.dump wrote, or the
// checkpoint that was unzipped into folder, if file is its data.pkl.
func ParsePickle(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	beside, name := path.Split(file.Name())
	unzipped := &checkpoint{find: func(name string) (*member, error) { return memberOf(folder, beside+name) }}
	if name == "data.pkl" {
		for _, mark := range []string{"byteorder", "version", ".data/version"} {
			// A server that forbids listing answers "permission denied" for a missing file.
			if found, err := unzipped.find(mark); found != nil {
				return parseUnzipped(file, unzipped)
			} else if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, tensor.ErrMalformed) {
				return nil, err
			}
		}
	}
	w := newWalker(file)
	plain, err := walkPickles(w, file)
	switch {
	case errors.Is(err, errOutsideStorage) && name == "data.pkl":
		return parseUnzipped(file, unzipped)
	case err != nil:
		return nil, err
	case len(w.tensors) == 0:
		return nil, fault.Unsupported("this Python pickle holds no NumPy array and no tensor")
	}
	return w.model("pickle", "", plain), nil
}

func parseUnzipped(file tensor.File, c *checkpoint) (*tensor.Model, error) {
	w := newWalker(file)
	plain, err := c.walk(w)
	if err != nil {
		return nil, err
	}
	return w.model("torch", "unzipped", plain), nil
}

func memberOf(folder tensor.Folder, name string) (*member, error) {
	file, err := folder.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	open := func() (io.Reader, error) { return io.NewSectionReader(file, 0, file.Size()), nil }
	return &member{region: &span{file: file}, size: file.Size(), open: open}, nil
}

// walkPickles reads a file to its end. Several pickles in a row count as a list.
func walkPickles(w *walker, file tensor.File) (any, error) {
	decoder := pickle.NewDecoder(io.NewSectionReader(file, 0, file.Size()), file.Size(), pickle.Options{
		Memory:     memoryLimit(file),
		Persistent: func(pickle.Value) (pickle.Value, error) { return nil, errOutsideStorage },
		Global:     refuseOtherFormats,
	})
	var roots []pickle.Value
	for len(roots) == 0 || decoder.Offset() < file.Size() {
		root, err := decoder.Decode()
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	root := roots[0]
	if len(roots) > 1 {
		root = &pickle.List{Items: roots}
	}
	plain := w.walk(decodedPickle{root: root, objects: decoder.Objects(), region: &span{file: file}})
	return plain, w.err
}

// refuseOtherFormats rejects the classes which show that a pickle's arrays are stored outside its values.
func refuseOtherFormats(global string) error {
	_, class, isJoblib := strings.Cut(global, "joblib.numpy_pickle")
	joblibWrappers := []string{".NumpyArrayWrapper", ".NDArrayWrapper", "_compat.NDArrayWrapper"}
	switch {
	case isJoblib && slices.Contains(joblibWrappers, class):
		return fault.Unsupported("joblib.dump wrote this file, and its format is not read; " +
			"load it with joblib.load, and save the result with pickle.dump")
	case global == "torch.distributed.checkpoint.metadata.Metadata":
		return fault.Unsupported("this is the index of a PyTorch Distributed Checkpoint, " +
			"which must keep the name .metadata, and the .distcp files beside it")
	}
	return nil
}
