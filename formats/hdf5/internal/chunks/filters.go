package chunks

import (
	"fmt"
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// The numbers under which The HDF Group has registered filters.
const (
	deflateFilter  = 1
	shuffleFilter  = 2
	fletcherFilter = 3
	bzip2Filter    = 307
	lzfFilter      = 32000
	lz4Filter      = 32004
	zstdFilter     = 32015
)

const rewriteAdvice = "read it in Python with h5py and hdf5plugin, " +
	`and save the array with no filter or with compression="gzip"`

var (
	filterNames = map[uint16]string{
		deflateFilter: "deflate", shuffleFilter: "shuffle", fletcherFilter: "fletcher32",
		bzip2Filter: "bzip2", lzfFilter: "lzf", lz4Filter: "lz4", zstdFilter: "zstd",
	}
	// The other filters that h5py and hdf5plugin read. The names in files are unusable: empty, or whole sentences.
	unsupportedNames = map[uint16]string{
		4: "szip", 5: "nbit", 6: "scaleoffset", 32001: "blosc", 32008: "bitshuffle", 32013: "zfp", 32017: "sz",
		32018: "fcidecomp", 32024: "sz3", 32026: "blosc2", 32028: "sperr", 32033: "htj2k",
	}

	maxShuffledWidth = limit.Limit{Max: 32, Unit: "bytes in a shuffled element of a large chunk"}
)

func (f Filter) compresses() bool { return f.ID != shuffleFilter && f.ID != fletcherFilter }

func (f Filter) isPlugin() bool {
	return f.ID == bzip2Filter || f.ID == lz4Filter || f.ID == zstdFilter
}

func checkFilters(filters []Filter, chunkBytes int64) error {
	for i, f := range filters {
		if err := f.check(chunkBytes); err != nil {
			return err
		}
		// A repeated filter, or two compressors of which one is a plugin, would let a few stored bytes demand an
		// enormous amount of work.
		if slices.ContainsFunc(filters[:i], func(earlier Filter) bool { return earlier.ID == f.ID }) {
			return fault.Unsupported("the %s filter is applied more than once; %s", filterNames[f.ID], rewriteAdvice)
		}
		for _, earlier := range filters[:i] {
			if f.compresses() && earlier.compresses() && (f.isPlugin() || earlier.isPlugin()) {
				return fault.Unsupported("it is compressed with both %s and %s; %s",
					filterNames[earlier.ID], filterNames[f.ID], rewriteAdvice)
			}
		}
	}
	return nil
}

func (f Filter) check(chunkBytes int64) error {
	var overLimit error
	switch {
	case unsupportedNames[f.ID] != "":
		return fault.Unsupported("unsupported HDF5 filter %d %q; %s", f.ID, unsupportedNames[f.ID], rewriteAdvice)
	case filterNames[f.ID] == "":
		return fault.Unsupported("unsupported HDF5 filter %d %.100q; have the program that wrote it save it "+
			"without that filter", f.ID, f.Name)
	case f.ID == shuffleFilter && (len(f.Values) != 1 || f.Values[0] == 0):
		return fault.Malformed("the shuffle filter has no element size")
	case f.ID == shuffleFilter && chunkBytes > bandBytes:
		overLimit = maxShuffledWidth.Check(uint64(f.Values[0]))
	case f.ID == lz4Filter:
		overLimit = lz4ChunkBytes.Check(uint64(chunkBytes))
	}
	if overLimit != nil {
		return fmt.Errorf("%w; %s", overLimit, rewriteAdvice)
	}
	return nil
}

// zstdWindow returns the largest window that one decoder may have. A large shuffled chunk needs a decoder for each byte
// of an element, and those decoders share four times the usual limit.
func zstdWindow(filters []Filter) int64 {
	decoders := int64(1)
	if i := slices.IndexFunc(filters, func(f Filter) bool { return f.ID == shuffleFilter }); i >= 0 {
		decoders = min(int64(filters[i].Values[0]), maxShuffledWidth.Max)
	}
	return limit.ZstdWindow.Max / ceilDiv(decoders, 4)
}
