package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/fault"
	"tensorfs/internal/phrase"
	"tensorfs/internal/source/remote"
)

// messageWidth is enough for two long paths and a cause, but not for a name that fills a file.
const messageWidth = 2000

// warn prints one line on standard error.
func warn(cmd *cobra.Command, message string) {
	cmd.PrintErrln("tensorfs:", term.Clip(remote.Redact(message), messageWidth))
}

// warnOfFailures prints errors that each wrap a cause in a tensor's name. A server that has
// stopped answering fails all remaining tensors, so that cause is printed once, with their number.
func warnOfFailures(cmd *cobra.Command, failures []error) {
	var unread []error
	for _, err := range failures {
		if errors.Is(err, fault.ErrUnreachable) {
			unread = append(unread, err)
		} else {
			warn(cmd, err.Error())
		}
	}
	if len(unread) == 1 {
		warn(cmd, unread[0].Error())
	} else if len(unread) > 1 {
		warn(cmd, fmt.Sprintf("%s were not read: %v", phrase.Tensors(len(unread)), errors.Unwrap(unread[0])))
	}
}
