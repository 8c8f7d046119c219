// Package phrase words counts and sizes for messages.
package phrase

import "github.com/dustin/go-humanize"

// Bytes returns a size for reading: "1.5 GiB".
func Bytes(size int64) string { return humanize.IBytes(uint64(max(size, 0))) }

// Count returns a number with its noun: "1 tensor", "1,024 tensors".
func Count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(int64(n)) + " " + many
}

// Tensors is [Count] for tensors.
func Tensors(n int) string { return Count(n, "tensor", "tensors") }

// AndOthers names the first of count things, and counts the rest: "a and 2 others".
func AndOthers(first string, count int) string {
	if count == 1 {
		return first
	}
	return first + " and " + Count(count-1, "other", "others")
}
