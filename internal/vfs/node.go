package vfs

import (
	"io/fs"
	"time"

	"tensorfs/internal/vfs/tree"
)

// The owner may write although most mounts are read-only: cp -r and tar
// carry modes over, and a copy must be open to edits and to rm.
const (
	fileMode   fs.FileMode = 0o644
	folderMode             = fs.ModeDir | 0o755
)

// A node is a resolved file or folder. It either belongs to a snapshot, to which it holds a reference, or is mutable.
type node struct {
	snapshot *snapshot // nil for a mutable node
	inTree   tree.Node

	mutable Info
	nameTTL time.Duration
}

func (n node) release() {
	if n.snapshot != nil {
		n.snapshot.release()
	}
}

func mutableFolder(modTime time.Time, nameTTL time.Duration) node {
	return node{mutable: Info{Mode: folderMode, ModTime: modTime}, nameTTL: nameTTL}
}

func (f *FS) describe(n node) Info {
	s := n.snapshot
	if s == nil {
		info := n.mutable
		info.NameTTL = n.nameTTL
		return info
	}
	info := Info{
		ID: s.idOf(n.inTree), Generation: s.generation, Mode: fileMode, ModTime: s.modTime(n.inTree),
		NameTTL: n.nameTTL, InfoTTL: Forever,
	}
	switch s.tree.Kind(n.inTree) {
	case tree.Folder:
		info.Mode = folderMode
		info.Subfolders = s.tree.Subfolders(n.inTree)
	case tree.Status:
		info.Size = int64(len(f.renderStatus(s)))
		info.ModTime = f.activity.started
		info.InfoTTL = 0
	default:
		info.Size = s.tree.Size(n.inTree)
	}
	return info
}
