package hdf5

import (
	"slices"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

type messageKind uint16

const (
	dataspaceMessage     messageKind = 0x01
	linkInfoMessage      messageKind = 0x02
	datatypeMessage      messageKind = 0x03
	oldFillMessage       messageKind = 0x04
	fillMessage          messageKind = 0x05
	linkMessage          messageKind = 0x06
	externalFilesMessage messageKind = 0x07
	layoutMessage        messageKind = 0x08
	filtersMessage       messageKind = 0x0B
	attributeMessage     messageKind = 0x0C
	continuationMessage  messageKind = 0x10
	symbolTableMessage   messageKind = 0x11
	driverInfoMessage    messageKind = 0x14
	attributeInfoMessage messageKind = 0x15
)

const (
	headerName = "object header"
	sharedFlag = 0x02 // of a message

	// Flags of a version 2 object header.
	headerHasOrder      = 0x04
	headerHasThresholds = 0x10
	headerHasTimes      = 0x20
)

type message struct {
	kind     messageKind
	isShared bool // the body is only a reference to a message stored elsewhere
	body     []byte
	address  uint64 // of the body
}

// header is the messages that describe one object.
type header []message

func (h header) find(kind messageKind) *message {
	if i := slices.IndexFunc(h, func(m message) bool { return m.kind == kind }); i >= 0 {
		return &h[i]
	}
	return nil
}

// headerBlock is one contiguous block of an object header's messages.
type headerBlock struct {
	*field.Reader
	address uint64
	isOld   bool // of a version 1 header
	flags   uint64
}

// header reads an object header with all its continuations.
func (r *reader) header(address uint64) (header, error) {
	block, err := r.firstBlock(address)
	if err != nil {
		return nil, err
	}
	messages, err := r.appendMessages(nil, block)
	seen := map[uint64]bool{block.address: true}
	for i := 0; err == nil && i < len(messages); i++ {
		if messages[i].kind != continuationMessage {
			continue
		}
		f := r.fields("continuation message", messages[i].body)
		block.address = f.Address()
		length := f.Length()
		switch {
		case f.Overrun:
			err = f.Err()
		case seen[block.address]:
			err = fault.Malformed("the object header at address %d continues in a cycle", address)
		case block.isOld:
			block.Reader, err = r.read(headerName, block.address, length)
		default:
			block.Reader, err = r.readChecksummed(headerName, "OCHK", block.address, length)
		}
		if err == nil {
			seen[block.address] = true
			messages, err = r.appendMessages(messages, block)
		}
	}
	return messages, err
}

func (r *reader) firstBlock(address uint64) (block headerBlock, err error) {
	const shortestPrefix, oldPrefix, longestPrefix = 7, 16, 34
	if err := r.checkRange(headerName, address, shortestPrefix); err != nil {
		return block, err
	}
	f, err := r.read(headerName, address, min(longestPrefix, uint64(r.size())-address))
	if err != nil {
		return block, err
	}
	if f.Data[0] == 1 {
		f.Take(8) // version, number of messages and of links
		block = headerBlock{address: address + oldPrefix, isOld: true}
		block.Reader, err = r.read(headerName, block.address, f.Uint(4))
		return block, err
	}
	if string(f.Take(5)) != "OHDR\x02" {
		return block, fault.Malformed("there is no object header at address %d", address)
	}
	block = headerBlock{address: address, flags: f.Uint(1)}
	f.SkipIf(block.flags&headerHasTimes != 0, 16)
	f.SkipIf(block.flags&headerHasThresholds != 0, 4)
	size := f.Uint(1 << (block.flags & 3))
	if err := r.checkRange(headerName, address, size); err != nil {
		return block, err
	}
	length := uint64(f.At) + size + field.ChecksumSize
	block.Reader, err = r.readChecksummed(headerName, "OHDR", address, length)
	if err == nil {
		block.At = f.At
	}
	return block, err
}

func (r *reader) appendMessages(messages header, block headerBlock) (header, error) {
	const messageCost = 64
	kindSize, extra := 1, 0
	if block.isOld {
		kindSize, extra = 2, 3
	} else if block.flags&headerHasOrder != 0 {
		extra = 2
	}
	for block.Left() >= kindSize+3+extra { // a gap too small for a message may follow
		kind := messageKind(block.Uint(kindSize))
		size := block.Uint(2)
		flags := block.Uint(1)
		block.Take(extra)
		address := block.address + uint64(block.At)
		if body := block.Bytes(size); kind != 0 {
			if err := r.spend(messageCost); err != nil {
				return nil, err
			}
			m := message{kind: kind, isShared: flags&sharedFlag != 0, body: body, address: address}
			messages = append(messages, m)
		}
	}
	return messages, block.Err()
}

type sharedKey struct {
	kind    messageKind
	address uint64
}

// open returns a reader of a message's fields. For a shared message, it follows the reference.
func (r *reader) open(what string, m *message) (*field.Reader, error) {
	if m == nil {
		return nil, fault.Malformed("it has no %s", what)
	}
	f := r.fields(what, m.body)
	if !m.isShared {
		return f, nil
	}
	const inHeap = 1
	version, err := f.Version(1, 3)
	if err != nil {
		return nil, err
	}
	if storage := f.Uint(1); version == 3 && storage == inHeap {
		return nil, inSharedTable(what)
	}
	f.SkipIf(version == 1, 6+r.lengthSize)
	key := sharedKey{m.kind, f.Address()}
	if err := f.Err(); err != nil {
		return nil, err
	}
	body, known := r.shared[key]
	if !known {
		owner, err := r.header(key.address)
		if err != nil {
			return nil, err
		}
		m = owner.find(key.kind)
		if m == nil || m.isShared {
			return nil, fault.Malformed("there is no %s to share at address %d", what, key.address)
		}
		body = m.body
		r.shared[key] = body
	}
	return r.fields(what, body), r.spend(uint64(len(body)))
}

// openVersioned is open for a message that starts with its version, from 1 to newest.
func (r *reader) openVersioned(what string, m *message, newest uint64) (f *field.Reader, version uint64, err error) {
	if f, err = r.open(what, m); err == nil {
		version, err = f.Version(1, newest)
	}
	return f, version, err
}

func inSharedTable(what string) error {
	return fault.Unsupported("its %s is in a table of shared messages, which is not read", what)
}
