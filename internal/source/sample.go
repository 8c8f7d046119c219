package source

import "context"

// ReadSample is [File.ReadFull] for a few bytes whose neighbours will not be read.
// It asks a server for just those bytes, and not for the block around them.
func ReadSample(ctx context.Context, file File, p []byte, offset int64) error {
	fetched, isRemote := file.(*remoteFile)
	if !isRemote || len(p) == 0 {
		return file.ReadFull(ctx, p, offset)
	}
	if err := fetched.Check(); err != nil {
		return err
	}
	exact := []extent{{start: offset, end: offset + int64(len(p))}}
	return fetched.fetcher.read(ctx, fetched.object, exact, p, offset)
}
