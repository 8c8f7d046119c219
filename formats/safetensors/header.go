package safetensors

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"tensorfs/formats/safetensors/stheader"
	"tensorfs/internal/fault"
)

const (
	metadataKey = stheader.MetadataKey
	dtypeKey    = "dtype"
	shapeKey    = "shape"
	offsetsKey  = "data_offsets"
)

// windowBytes is how much of the header is held at once, unless one value is longer.
const windowBytes = 256 << 10

// errShort says that parsing reached the end of the window, and must be retried with more text.
var errShort = errors.New("more text is needed")

// header reads the header's object through a window that slides over it.
type header struct {
	scanner
	source *io.SectionReader
	unread int64

	record   tensorRecord
	metadata map[string]any
	closed   bool // the object's closing brace has been read
}

// readHeader calls visit for each tensor, in the file's order, and returns the metadata.
func readHeader(source *io.SectionReader, window int64, visit func(*tensorRecord) error) (map[string]any, error) {
	h := header{source: source, unread: source.Size()}
	h.text = make([]byte, 0, min(window, h.unread))
	if err := h.retryIfShort(h.opening); err != nil {
		return nil, err
	}
	for !h.closed {
		if err := h.retryIfShort(h.member); err != nil {
			return nil, err
		}
		if string(h.record.name) == metadataKey {
			continue
		}
		if err := visit(&h.record); err != nil {
			return nil, err
		}
	}
	return h.metadata, h.padding()
}

// retryIfShort calls parse, and calls it again with more text for as long as it returns errShort.
func (h *header) retryIfShort(parse func() error) error {
	for {
		start := h.pos
		if err := parse(); !errors.Is(err, errShort) {
			return err
		}
		if h.unread == 0 {
			return fault.Malformed("the header ends in the middle of its JSON")
		}
		h.pos = start
		if err := h.slide(); err != nil {
			return err
		}
	}
}

// slide drops the text before pos and reads more. If nothing can be dropped, it doubles the window.
func (h *header) slide() error {
	kept, buffer := h.text[h.pos:], h.text[:cap(h.text)]
	if len(kept) == len(buffer) {
		buffer = make([]byte, int64(len(kept))+min(int64(len(kept)), h.unread))
	}
	free := buffer[copy(buffer, kept):]
	n, err := io.ReadFull(h.source, free[:min(int64(len(free)), h.unread)])
	if err != nil {
		return fmt.Errorf("reading the header: %w", err)
	}
	h.text, h.pos = buffer[:len(kept)+n], 0
	h.unread -= int64(n)
	return nil
}

func (h *header) opening() error {
	if !h.take('{') {
		return h.expected("an object")
	}
	if !h.more() {
		return errShort
	}
	h.closed = h.take('}')
	return nil
}

// member reads a name, its value, and the comma or brace after them.
func (h *header) member() error {
	if err := h.name(); err != nil {
		return err
	}
	if !h.take(':') {
		return h.expected("a colon")
	}
	if err := h.value(); err != nil {
		return err
	}
	if h.take(',') {
		return nil
	}
	h.closed = h.take('}')
	if !h.closed {
		return h.expected("a comma or a closing brace")
	}
	return nil
}

func (h *header) name() error {
	if !h.more() || h.text[h.pos] != '"' {
		return h.expected("a name")
	}
	start := h.pos
	if name, ok := h.plainString(); ok {
		h.record.name = name
		return nil
	}
	h.pos = start
	return h.decodeName()
}

func (h *header) value() error {
	if string(h.record.name) == metadataKey {
		return h.decodeMetadata()
	}
	start := h.pos
	if h.plainFields(&h.record) {
		return nil
	}
	h.pos = start
	return h.decodeFields()
}

// padding checks that only padding follows the object. Anything else means that the header's length is wrong, and with
// it the offset of every tensor.
func (h *header) padding() error {
	for {
		h.pos = len(h.text) - len(bytes.TrimLeft(h.text[h.pos:], " \t\r\n\x00"))
		if h.pos < len(h.text) {
			return h.expected("only padding")
		}
		if h.unread == 0 {
			return nil
		}
		if err := h.slide(); err != nil {
			return err
		}
	}
}

func (h *header) expected(what string) error {
	if !h.more() {
		return errShort
	}
	return fault.Malformed("the header should have %s at byte %d, and has %q", what, h.offset(), h.text[h.pos:h.pos+1])
}

// offset returns where pos is in the file.
func (h *header) offset() int64 {
	return lengthBytes + h.source.Size() - h.unread - int64(len(h.text)-h.pos)
}
