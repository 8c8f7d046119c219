package zt

import (
	"encoding/binary"
	"math"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"

	"tensorfs/internal/fault"
	"tensorfs/internal/write/payload"
)

const (
	frameSize      = 1 << 20
	framesPerBatch = 1024
)

// maxEncoders limits the parallel encoders at each level, because their tables take more memory at higher levels.
var maxEncoders = map[zstd.EncoderLevel]int{
	zstd.SpeedFastest: 16, zstd.SpeedDefault: 16, zstd.SpeedBetterCompression: 8, zstd.SpeedBestCompression: 2,
}

// A frame is a piece of a blob. Each is compressed independently, so the output does not depend on scheduling.
type frame struct {
	blob          *blobToWrite
	start         int64 // in the blob's decoded bytes
	plain, packed []byte
}

// A batch is one goroutine's work: a full frame, or many small ones.
type batch struct {
	frames        []frame
	plain, packed []byte
	busy          sync.WaitGroup
}

func (b *batch) compress(encoder *zstd.Encoder) {
	for i := range b.frames {
		if f := &b.frames[i]; len(f.plain) > 0 { // an empty blob stays raw
			start := len(b.packed)
			b.packed = encoder.EncodeAll(f.plain, b.packed)
			f.packed = b.packed[start:]
		}
	}
}

// A compressor fills a ring of batches, and writes out each before it fills it again.
type compressor struct {
	out       *blobWriter
	encoder   *zstd.Encoder
	ring      []batch
	filling   int
	blob      *blobToWrite // the one being read
	read      int64        // of its bytes
	seekTable []byte       // the records of the seek table for the blob being written
}

func (b *blobWriter) storeCompressed(blobs []*blobToWrite) error {
	level := zstd.EncoderLevelFromZstd(b.level)
	encoders := min(runtime.GOMAXPROCS(0), maxEncoders[level])
	// Weights seldom repeat, so most of what is saved comes from coding the literals.
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(encoders),
		zstd.WithWindowSize(frameSize), zstd.WithEncoderCRC(true), zstd.WithAllLitEntropyCompression(true))
	if err != nil {
		return err
	}
	c := compressor{out: b, encoder: encoder, ring: make([]batch, encoders+3)}
	for i := range c.ring {
		defer c.ring[i].busy.Wait()
	}
	for _, blob := range blobs {
		c.blob, c.read = blob, 0
		err := c.startFrame()
		if err == nil {
			err = payload.Copy(&c, &blob.data)
		}
		if err != nil {
			return inTensor(blob.owner, err)
		}
	}
	for range c.ring {
		if err := c.rotate(); err != nil {
			return err
		}
	}
	return nil
}

func (c *compressor) startFrame() error {
	size := int(min(frameSize, c.blob.data.Size-c.read))
	if b := &c.ring[c.filling]; len(b.plain)+size > frameSize || len(b.frames) == framesPerBatch {
		if err := c.rotate(); err != nil {
			return err
		}
	}
	b := &c.ring[c.filling]
	if b.plain == nil {
		const overhead = 32 // of a frame that does not shrink
		b.plain = make([]byte, 0, frameSize)
		b.packed = make([]byte, 0, frameSize+framesPerBatch*overhead)
	}
	at := len(b.plain)
	b.plain = b.plain[:at+size]
	b.frames = append(b.frames, frame{blob: c.blob, start: c.read, plain: b.plain[at:]})
	return nil
}

// Write takes the next bytes of the blob being read.
func (c *compressor) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		frames := c.ring[c.filling].frames
		copied := copy(frames[len(frames)-1].plain[c.read%frameSize:], p[n:])
		n += copied
		c.read += int64(copied)
		if c.read%frameSize == 0 && c.read < c.blob.data.Size {
			err = c.startFrame()
		}
	}
	return n, err
}

// rotate starts compressing the batch that has been filled, and then writes out and empties the oldest batch.
func (c *compressor) rotate() error {
	full := &c.ring[c.filling]
	full.busy.Go(func() { full.compress(c.encoder) })
	c.filling = (c.filling + 1) % len(c.ring)
	oldest := &c.ring[c.filling]
	oldest.busy.Wait()
	for i := range oldest.frames {
		if err := c.writeFrame(&oldest.frames[i]); err != nil {
			return err
		}
	}
	oldest.frames = oldest.frames[:0]
	oldest.plain = oldest.plain[:0]
	oldest.packed = oldest.packed[:0]
	return nil
}

func (c *compressor) writeFrame(f *frame) error {
	if f.start == 0 {
		c.out.begin(f.blob)
		c.seekTable = c.seekTable[:0]
	}
	if _, err := c.out.file.Write(f.packed); err != nil {
		return err
	}
	if c.out.v2 {
		c.out.sum(f.plain)
		c.seekTable = appendWords(c.seekTable, uint32(len(f.packed)), uint32(len(f.plain)))
	} else {
		c.out.sum(f.packed)
	}
	if f.start+int64(len(f.plain)) < f.blob.data.Size {
		return nil
	}
	if c.out.v2 && f.blob.data.Size > 0 {
		if err := c.writeSeekTable(); err != nil {
			return err
		}
	}
	c.out.end(f.blob)
	return nil
}

func (c *compressor) writeSeekTable() error {
	const tableMagic, footerMagic, entrySize, tableFooter, descriptor = 0x184D2A5E, 0x8F92EAB1, 8, 9, 0
	if len(c.seekTable) > math.MaxUint32-tableFooter {
		return fault.Unsupported("a part has too many frames for a seek table")
	}
	size := uint32(len(c.seekTable))
	table := append(appendWords(nil, tableMagic, size+tableFooter), c.seekTable...)
	table = append(appendWords(table, size/entrySize), descriptor)
	_, err := c.out.file.Write(appendWords(table, footerMagic))
	return err
}

func appendWords(dst []byte, words ...uint32) []byte {
	for _, word := range words {
		dst = binary.LittleEndian.AppendUint32(dst, word)
	}
	return dst
}
