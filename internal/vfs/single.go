package vfs

import (
	"context"
	"syscall"

	"tensorfs/internal/model"
)

// New returns the read-only file system of one model, which must stay open until Close.
// Every node has an ID, and the root's is [RootID].
func New(m *model.Model, options Options) *FS {
	f := newFS(m, 0, options)
	f.namespace = singleModel{snapshot: f.top}
	return f
}

// singleModel is the namespace that shows one snapshot.
type singleModel struct {
	readOnly
	snapshot *snapshot
}

func (m singleModel) resolve(_ context.Context, path string) (node, error) {
	inTree, err := m.snapshot.find(path)
	if err != nil {
		return node{}, err
	}
	m.snapshot.retain()
	return node{snapshot: m.snapshot, inTree: inTree, nameTTL: Forever}, nil
}

func (singleModel) list(context.Context, string) ([]DirEntry, error) { return nil, syscall.ENOENT }

func (singleModel) enter(context.Context, string) error { return nil }
func (singleModel) hasMutableNodes() bool               { return false }
func (singleModel) close()                              {}
