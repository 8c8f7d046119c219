package tensor

import "io"

// File is a file of a model, wherever it lives.
type File interface {
	io.ReaderAt
	// Name is the file's path relative to the model's folder.
	Name() string
	Size() int64
}

// Folder opens the files that a model names, such as its shards.
type Folder interface {
	// Open refuses a name that is absolute, holds "..", or does not lead to a
	// regular file. The same name gives the same File, which the Folder closes.
	Open(name string) (File, error)
}
