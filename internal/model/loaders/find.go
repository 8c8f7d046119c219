package loaders

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/source"
)

// FindNamed returns the file of the folder that its config.json names under [WeightsKey], or "" if it names none.
// files is the folder's listing, as far as it is known. A named file that is missing is an error, as it is for
// transformers: the other weights in the folder may be those of another model.
func FindNamed(folder *source.Folder, settings *config.Object, files []string) (string, error) {
	named, err := NamedWeights(settings)
	if named != "" {
		if _, openErr := folder.File(named); errors.Is(openErr, fs.ErrNotExist) {
			err = fault.Malformed("its %s names %.100q as %s, and that file is missing; to open another, give its path",
				config.Name, named, WeightsKey)
		}
	}
	if err != nil && isConverted(folder, files) {
		return "", nil
	}
	return named, err
}

// isConverted reports whether tensorfs convert wrote the folder's weights. Earlier releases copied [WeightsKey] into
// such a folder, where it names nothing. The mark is a header that is padded to whole pages.
func isConverted(folder *source.Folder, files []string) bool {
	const pageSize = 4096
	i := slices.IndexFunc(files, func(name string) bool {
		return strings.HasPrefix(name, "model") && strings.HasSuffix(name, ".safetensors")
	})
	if i < 0 {
		return false
	}
	file, err := folder.File(files[i])
	if err != nil {
		return false
	}
	var length [8]byte
	_, err = file.ReadAt(length[:], 0)
	return err == nil && (binary.LittleEndian.Uint64(length[:])+uint64(len(length)))%pageSize == 0
}

// OpenedWeights returns the files of a folder that are open, less the config that [ReadConfig] has opened.
func OpenedWeights(folder *source.Folder) []source.File {
	return slices.DeleteFunc(folder.Opened(), func(file source.File) bool {
		return path.Base(file.Name()) == config.Name
	})
}
