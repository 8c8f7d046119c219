// Package fs mounts an open model as a directory, through FUSE. The mount is read-only unless it is
// given an overlay to write to. Mounting needs Linux; elsewhere the package builds, and says so when it is used.
//
// A reader gets the right bytes or an error: EIO, or ENOSPC if the cache's disk is full, with the reason
// in .tensorfs/status.json. What the headers or a digest can show fails at open. A read can fail too: if
// the source has changed, a server is gone, or it reaches a damaged frame or tensor of a file that is
// decoded piece by piece.
//
// A Go process can deadlock if it reads, and above all if it maps, files of a mount that it serves
// itself: a page fault stops the garbage collector, which stops the goroutine that would answer.
// Read the tree from other processes.
//
// # FUSE in brief
//
// The kernel turns each system call on the mount into requests, which this process reads from /dev/fuse
// and answers, several at a time. LOOKUP turns a name in a folder into a node id and its attributes.
// OPEN turns a node into a handle, READ asks a handle for up to 1 MiB, and RELEASE closes it once no
// descriptor or mapping is left. The caller sleeps until the answer comes, so each request costs a round
// trip of some ten microseconds, and speed comes from being asked seldom and copying once.
//
// A model's tree never changes, so the kernel is told to keep names, attributes, listings and pages for good.
// The file system itself is package internal/vfs, whose ids for such files serve as node ids. They need no table.
//
// Files and folders that can change, as in a writable mount, get their ids from a table of the paths that the
// kernel has looked up and not yet forgotten. An edit gives the index and the views new ids. The kernel
// is told to ask for those names each time, and so never serves the pages of an earlier version.
//
// The answer to OPEN chooses one of three ways to read, which holds until the file is closed:
//
//   - Cached: READs fill the page cache, with the kernel's own readahead.
//     Small reads and mmap are fast, but each byte is copied twice and lies in memory a second time.
//   - Direct: each read(2) becomes READs whose answers go straight into the caller's buffer. If the answer
//     is a slice of the source's mapping, that is the only copy. Small reads pay a round trip each.
//   - Passthrough: the kernel reads a file that the server names, and asks nothing. It takes only a whole
//     file, so it serves decoded tensors in the cache.
//
// A short answer to READ means the end of the file, and the kernel fills the rest of a page with zeros.
// So a read that cannot be answered in full must fail. Where the caller has mapped the file, it then gets SIGBUS.
//
// If a signal reaches a caller that waits, the kernel sends INTERRUPT. The server may answer with EINTR
// or carry on; until it answers, not even SIGKILL ends the caller.
package fs
