package codec

import (
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Seekable is a step whose input is a sequence of frames that decode independently.
type Seekable interface {
	tensor.Step
	// Frames reads and checks the table of frames, which cover the output in order.
	Frames(src *io.SectionReader) ([]Frame, error)
}

// Frame is Length bytes of the input at Offset, which give Size bytes of the output at Start.
type Frame struct{ Offset, Length, Start, Size int64 }

// Decode writes the frame's output to dst from 0. src is the step's whole input.
func (f Frame) Decode(dst io.WriterAt, src io.ReaderAt) error {
	if err := Zstd(f.Size).Decode(dst, io.NewSectionReader(src, f.Offset, f.Length)); err != nil {
		return fmt.Errorf("in the frame for bytes %d to %d: %w", f.Start, f.Start+f.Size, err)
	}
	return nil
}

// Buffer is memory of a fixed size that a step can decode into.
type Buffer []byte

// WriteAt implements [io.WriterAt].
func (b Buffer) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || int64(len(p)) > int64(len(b))-offset {
		return 0, io.ErrShortWrite
	}
	return copy(b[offset:], p), nil
}

// SeekableZstd returns the step that decompresses zstd's seekable format to size bytes.
func SeekableZstd(size int64) tensor.Step { return seekableStep(size) }

type seekableStep int64

var _ Seekable = seekableStep(0)

func (s seekableStep) Name() string { return "zstd-seekable" }
func (s seekableStep) Key() string  { return fmt.Sprintf("zstd-seekable(%d)", s) }
func (s seekableStep) Size() int64  { return int64(s) }

// The seek table is a skippable frame: a header, a record for each frame, and a footer.
const (
	tableMagic, footerMagic  = 0x184D2A5E, 0x8F92EAB1
	tableHeader, tableFooter = 8, 9
	hasChecksums             = 0x80

	maxFrameSize  = 16 << 20
	minFrameBytes = 8 // no frame is shorter, which bounds the count by the input
)

func (s seekableStep) Frames(src *io.SectionReader) ([]Frame, error) {
	records, recordSize, err := readSeekTable(src)
	if err != nil {
		return nil, err
	}
	frames := make([]Frame, len(records)/recordSize)
	var offset, start int64
	for i := range frames {
		record := records[i*recordSize:]
		length := int64(binary.LittleEndian.Uint32(record))
		size := int64(binary.LittleEndian.Uint32(record[4:]))
		if size > maxFrameSize {
			return nil, fault.Corrupt("the seek table has a frame of %d bytes, over the format's limit of %d",
				size, maxFrameSize)
		}
		frames[i] = Frame{Offset: offset, Length: length, Start: start, Size: size}
		offset += length
		start += size
	}
	stored := src.Size() - int64(tableHeader+len(records)+tableFooter)
	if offset != stored || start != s.Size() {
		return nil, fault.Corrupt("the seek table covers %d stored and %d decoded bytes, not %d and %d",
			offset, start, stored, s.Size())
	}
	return frames, nil
}

func readSeekTable(src *io.SectionReader) (records []byte, recordSize int, err error) {
	missing := fault.Corrupt("the zstd data does not end in a valid seek table")
	available := src.Size() - tableHeader - tableFooter
	if available < 0 {
		return nil, 0, missing
	}
	var footer [tableFooter]byte
	if err := readAt(src, footer[:], src.Size()-tableFooter); err != nil {
		return nil, 0, err
	}
	count, descriptor := int64(binary.LittleEndian.Uint32(footer[:])), footer[4]
	recordSize = 8
	if descriptor == hasChecksums {
		recordSize = 12
	}
	isFooter := binary.LittleEndian.Uint32(footer[5:]) == footerMagic && descriptor&^hasChecksums == 0
	if !isFooter || count*int64(recordSize+minFrameBytes) > available {
		return nil, 0, missing
	}
	// The header is read first, so that a wrong count allocates nothing.
	var header [tableHeader]byte
	length := count * int64(recordSize)
	if err := readAt(src, header[:], available-length); err != nil {
		return nil, 0, err
	}
	magic, declared := binary.LittleEndian.Uint32(header[:]), binary.LittleEndian.Uint32(header[4:])
	if magic != tableMagic || int64(declared) != length+tableFooter {
		return nil, 0, missing
	}
	records = make([]byte, length)
	return records, recordSize, readAt(src, records, available-length+tableHeader)
}

// A slot is the buffer and the outcome of one frame that is being decoded. It is reused for later frames.
type slot struct {
	buffer Buffer
	err    error
	busy   sync.WaitGroup
}

// idleSlots spares each tensor the page faults of new buffers.
var idleSlots = sync.Pool{New: func() any { return new(slot) }}

// Decode decodes several frames at a time, and writes them in order.
func (s seekableStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	frames, err := s.Frames(src)
	if err != nil {
		return err
	}
	slots := make([]*slot, min(runtime.GOMAXPROCS(0)+1, 5, len(frames)))
	start := func(i int) {
		slot, frame := slots[i%len(slots)], frames[i]
		if int64(cap(slot.buffer)) < frame.Size {
			slot.buffer = make(Buffer, frame.Size)
		}
		slot.buffer = slot.buffer[:frame.Size]
		slot.busy.Go(func() { slot.err = frame.Decode(slot.buffer, src) })
	}
	for i := range slots {
		slots[i] = idleSlots.Get().(*slot)
		defer idleSlots.Put(slots[i])
		start(i)
		defer slots[i].busy.Wait()
	}
	for i, frame := range frames {
		slot := slots[i%len(slots)]
		slot.busy.Wait()
		if slot.err != nil {
			return slot.err
		}
		if _, err := dst.WriteAt(slot.buffer, frame.Start); err != nil {
			return err
		}
		if next := i + len(slots); next < len(frames) {
			start(next)
		}
	}
	return nil
}
