package torch

import (
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

const storageFromBytes = "torch.storage._load_from_bytes"

// innerFile is a whole file that lies within another.
type innerFile struct {
	*io.SectionReader
	outer tensor.File
	start int64
}

func (f *innerFile) Name() string { return f.outer.Name() }

// fileWithin returns length bytes of a region as a file.
func fileWithin(r region, offset, length int64) (*innerFile, error) {
	var located tensor.Part
	if err := r.SetRange(&located, offset, length); err != nil {
		return nil, err
	} else if len(located.Steps) > 0 {
		return nil, fault.Unsupported("it is a file within a compressed member; use the archive as PyTorch wrote it")
	}
	return &innerFile{io.NewSectionReader(located.File, located.Offset, length), located.File, located.Offset}, nil
}

// rebase makes the parts that lie in f refer to the outer file.
func (f *innerFile) rebase(tensors []tensor.Tensor) error {
	for _, t := range tensors {
		for i := range t.Parts {
			if part := &t.Parts[i]; part.File == f {
				if part.Length > f.Size()-part.Offset {
					return fault.Malformed("tensor %.100q passes the end of its member", t.Name)
				}
				part.File, part.Offset = f.outer, f.start+part.Offset
			}
		}
	}
	return nil
}

// storageOf returns the storage that v stands for: one of the checkpoint's, or one that pickle.dump saved as a legacy
// file inside a bytes value. An Unsupported error from it affects only the one tensor.
func (w *walker) storageOf(v pickle.Value) (*storage, error) {
	if s, ok := v.(*storage); ok {
		return s, nil
	}
	o, ok := v.(*pickle.Object)
	if !ok || className(o) != storageFromBytes {
		return nil, fault.Unsupported("its storage is not one of the file's")
	}
	o.Seen = true
	data, ok := at(o.Args, 0).(*pickle.String)
	if !ok || data.Kind == pickle.Text || data.Escaped {
		return nil, fault.Unsupported("its storage was pickled as text; save it with torch.save, " +
			"or with pickle protocol 3 or later")
	}
	load, known := w.storages[data]
	if !known {
		s, err := loadStorage(w.pickle, data)
		load = func() (*storage, error) { return s, err }
		w.storages[data] = load
	}
	return load()
}

func loadStorage(from region, data *pickle.String) (*storage, error) {
	const memory = 1 << 16 // for five tiny pickles
	file, err := fileWithin(from, data.Offset, data.Length)
	if err != nil {
		return nil, err
	}
	saved, _, err := readLegacy(file, memory)
	if err != nil {
		return nil, err
	}
	s, ok := saved.root.(*storage)
	if !ok {
		return nil, fault.Unsupported("its storage was pickled in an unknown way")
	}
	var whole tensor.Part
	err = s.region.SetRange(&whole, 0, 0)
	s.region = &span{file.outer, file.start + whole.Offset}
	return s, err
}
