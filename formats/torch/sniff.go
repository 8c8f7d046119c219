package torch

import (
	"archive/tar"
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
	"tensorfs/internal/parse/sniff"
)

// HasLegacySignature reports whether a file that starts with head is what torch.save wrote before it wrote zip
// archives. A pickle has the magic number in digits before protocol 2, in binary from then on, and behind a frame
// header from protocol 4.
func HasLegacySignature(head []byte, _ tensor.File) bool {
	const (
		inDigits = "L119547037146038801333356"
		inBinary = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
	)
	return sniff.StartsWith(head, inDigits) ||
		sniff.StartsWith(head, "\x80") && bytes.Contains(head[:min(len(head), 32)], []byte(inBinary))
}

// IsArchive reports whether a zip archive with these members comes from torch.save, TorchScript or torch.package.
func IsArchive(members []string) bool { return sniff.HasMember(members, "data.pkl", "extern_modules") }

// IsExportArchive reports whether a zip archive with these members comes from torch.export.
func IsExportArchive(members []string) bool { return sniff.HasMember(members, exportMarks...) }

// UnzippedMain returns the main file of a folder that is an unzipped checkpoint, or "".
// The other pickles in such a folder, such as TorchScript's constants, are parts of that checkpoint.
func UnzippedMain(files []string) string {
	const main = "data.pkl"
	if slices.Contains(files, main) && (slices.Contains(files, "version") || slices.Contains(files, "byteorder")) {
		return main
	}
	return ""
}

// ResemblesPickle knows protocols 2 to 5 by their first opcode. The older ones have
// no mark, so their start must decode, for longer than text would by chance.
func ResemblesPickle(head []byte, _ tensor.File) bool {
	const minDecodedBytes = 32
	const memory = 1 << 20 // far more than a head can fill
	if hasPickleProtocol(head) {
		return true
	}
	if !sniff.StartsWith(head, "(", "}", "]", "c") {
		return false
	}
	decoder := pickle.NewDecoder(bytes.NewReader(head), int64(len(head)), pickle.Options{Memory: memory})
	_, err := decoder.Decode()
	decodesToEndOfHead := errors.Is(err, tensor.ErrTruncated) && decoder.Offset() >= minDecodedBytes
	isJoblib := bytes.Contains(head, []byte("joblib.numpy_pickle\n")) // its arrays interrupt the pickle
	return err == nil || decodesToEndOfHead || isJoblib
}

func hasPickleProtocol(head []byte) bool {
	return len(head) > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5
}

// RefuseTar fails for the head of a checkpoint in PyTorch's first format, which it knows by the first member.
// Unpacking such an archive is of no use, so it must not be reported as a plain tar archive.
func RefuseTar(head []byte) error {
	first, err := tar.NewReader(bytes.NewReader(head)).Next()
	members := []string{"sys_info", "pickle", "tensors", "storages"}
	if isCheckpoint := err == nil && first.Typeflag == tar.TypeReg &&
		slices.Contains(members, first.Name); isCheckpoint {
		return fault.Unsupported("this is PyTorch's first format, a tar archive, which is not read; if you trust " +
			"the file, load it with torch.load(FILE, weights_only=False) and save the result with torch.save")
	}
	return nil
}

// RefuseCompressedPickle fails for the head of a pickle that is compressed with zlib.
func RefuseCompressedPickle(head []byte) error {
	var start []byte
	if inflated, err := zlib.NewReader(bytes.NewReader(head)); err == nil {
		start, _ = io.ReadAll(io.LimitReader(inflated, 3)) // head ends before the stream does
	}
	if hasPickleProtocol(start) {
		return fault.Unsupported("this is a zlib-compressed pickle, as joblib.dump writes, which is not read; " +
			"load it with joblib.load, and save the result with pickle.dump")
	}
	return nil
}
