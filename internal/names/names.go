// Package names matches, orders and makes the names of tensors. Every command and
// transform goes through it, so a glob or a rename means the same everywhere.
//
// A name is any bytes, and may repeat. Tensors are given sorted by name, as a model has them.
package names

import (
	"fmt"
	"strings"
)

// Some lists the first few names for a message, and counts the rest.
func Some(names []string) string {
	const maxListed = 12
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}

// Quoted lists names for a message, each in quotes and with its controls escaped.
func Quoted(names []string, between string) string {
	words := make([]string, len(names))
	for i, name := range names {
		words[i] = fmt.Sprintf("%.200q", name)
	}
	return strings.Join(words, between)
}

// ShellWord returns a name or a path as one word that can be pasted into a shell.
func ShellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
