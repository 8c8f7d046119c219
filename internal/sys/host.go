package sys

import "errors"

// ErrNeedsLinux is the error for mounting and unmounting in a build that has the portable twins.
var ErrNeedsLinux = errors.New("mounting needs Linux")

// An UnmountMode is a set of the flags below.
type UnmountMode int

// The ways to unmount a file system that is busy.
const (
	// UnmountLazily takes the mount out of the tree, and leaves open files readable.
	UnmountLazily UnmountMode = 1 << iota
	// UnmountByForce fails the requests that wait for the mount's server.
	UnmountByForce
)
