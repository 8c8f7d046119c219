package torch

import (
	"io"
	"strconv"

	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

// member is one file of a checkpoint.
type member struct {
	region
	size int64
	open func() (io.Reader, error)
}

// checkpoint is the set of files that torch.save writes, either in their zip archive or unzipped into a folder.
type checkpoint struct {
	// find returns nil for a member that is not there.
	find      func(name string) (*member, error)
	bigEndian bool
}

// walk collects the checkpoint's tensors in w, and returns its other values.
func (c *checkpoint) walk(w *walker) (any, error) {
	if err := c.readByteOrder(); err != nil {
		return nil, err
	}
	data, err := c.unpickle(w, "data")
	if err != nil {
		return nil, err
	}
	plain := w.walk(data)
	// Tracing and freezing move weights into constants.pkl. TorchScript's code calls them CONSTANTS.c0 and so on.
	constants, err := c.unpickle(w, "constants")
	if err != nil {
		return nil, err
	}
	w.pickle = constants.region
	items, _ := pickle.Items(constants.root)
	for i, item := range items {
		w.child("CONSTANTS.c"+strconv.Itoa(i), item)
	}
	return plain, w.err
}

func (c *checkpoint) readByteOrder() error {
	member, err := c.find("byteorder")
	if member == nil {
		return err
	}
	order, err := member.read(16)
	if err != nil {
		return err
	}
	c.bigEndian = string(order) == "big"
	if !c.bigEndian && string(order) != "little" {
		return fault.Malformed("its byte order is %q", order)
	}
	return nil
}

// read returns up to maxBytes from the start of the member.
func (m *member) read(maxBytes int64) ([]byte, error) {
	reader, err := m.open()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, maxBytes))
}

// unpickle reads stem.pkl, whose storages are in the folder stem. If there is no such pickle, the result has no root.
func (c *checkpoint) unpickle(w *walker, stem string) (decodedPickle, error) {
	member, err := c.find(stem + ".pkl")
	if member == nil {
		return decodedPickle{}, err
	}
	reader, err := member.open()
	if err != nil {
		return decodedPickle{}, err
	}
	locate := func(id pickle.Value) (pickle.Value, error) {
		s, key, err := parseStorage(id)
		if err != nil {
			return nil, err
		}
		data, err := c.find(stem + "/" + key)
		switch {
		case err != nil:
			return nil, err
		case data == nil:
			return nil, fault.Malformed("the storage %.100q is missing from the checkpoint's folder %s/", key, stem)
		case s.size > data.size:
			return nil, fault.Malformed("the storage %.100q has %d bytes and should have %d", key, data.size, s.size)
		}
		s.region, s.bigEndian = data.region, c.bigEndian
		return s, nil
	}
	decoder := pickle.NewDecoder(reader, member.size, pickle.Options{Memory: memoryLimit(w.file), Persistent: locate})
	root, err := decoder.Decode()
	return decodedPickle{root: root, objects: decoder.Objects(), region: member.region}, err
}
