package torch

import (
	"io"
	"path"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/archive"
	"tensorfs/internal/fault"
	"tensorfs/internal/pickle"
)

// zipFile is an archive's members, by their names under the top folder.
type zipFile struct {
	file      tensor.File
	members   map[string]*archive.Member
	bigEndian bool
}

func parseZip(file tensor.File) (*tensor.Model, error) {
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	z := zipFile{file: file, members: underTop(members)}
	if z.members == nil {
		return nil, fault.Malformed("this zip archive has no data.pkl, so torch.save did not write it")
	}
	if err := z.readByteOrder(); err != nil {
		return nil, err
	}
	root, err := z.unpickle("data")
	if err != nil {
		return nil, err
	}
	w := newWalker(file)
	metadata := w.walk(root, z.members["data.pkl"])
	// Tracing and freezing move weights here. TorchScript's code calls them by these names.
	if member := z.members["constants.pkl"]; member != nil {
		constants, err := z.unpickle("constants")
		if err != nil {
			return nil, err
		}
		w.pickle = member
		items, _ := pickle.Items(constants)
		for i, item := range items {
			w.child("CONSTANTS.c"+strconv.Itoa(i), item)
		}
	}
	if w.err != nil {
		return nil, w.err
	}
	return &tensor.Model{Format: "torch", Version: "zip", Metadata: metadata, Tensors: w.tensors, Guarded: archive.Guarded(members)}, nil
}

// underTop returns the members beside and beneath the outermost data.pkl, or nil.
func underTop(members []*archive.Member) map[string]*archive.Member {
	top, found := "", false
	for _, member := range members {
		if folder, base := path.Split(member.Name); base == "data.pkl" && (!found || len(folder) < len(top)) {
			top, found = folder, true
		}
	}
	if !found {
		return nil
	}
	byName := make(map[string]*archive.Member, len(members))
	for _, member := range members {
		if name, under := strings.CutPrefix(member.Name, top); under {
			byName[name] = member
		}
	}
	return byName
}

func (z *zipFile) readByteOrder() error {
	member := z.members["byteorder"]
	if member == nil {
		return nil
	}
	reader, err := member.Open()
	if err != nil {
		return err
	}
	order, err := io.ReadAll(io.LimitReader(reader, 16))
	if err != nil {
		return fault.Malformed("its byte order: %w", err)
	}
	if z.bigEndian = string(order) == "big"; !z.bigEndian && string(order) != "little" {
		return fault.Malformed("its byte order is %q", order)
	}
	return nil
}

// unpickle reads stem.pkl, whose storages are in the folder stem.
func (z *zipFile) unpickle(stem string) (pickle.Value, error) {
	member := z.members[stem+".pkl"]
	reader, err := member.Open()
	if err != nil {
		return nil, err
	}
	find := func(id pickle.Value) (pickle.Value, error) {
		s, key, err := parseStorage(id)
		if err != nil {
			return nil, err
		}
		data := z.members[stem+"/"+key]
		if data == nil {
			return nil, fault.Malformed("the storage %.100q is missing from the archive", key)
		}
		if s.size > data.Size {
			return nil, fault.Malformed("the storage %.100q has %d bytes and should have %d", key, data.Size, s.size)
		}
		s.region, s.bigEndian = data, z.bigEndian
		return s, nil
	}
	return pickle.NewDecoder(reader, member.Size, pickle.Options{Memory: allowance(z.file), Persistent: find}).Decode()
}
