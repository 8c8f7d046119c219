package report

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/fault"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/phrase"
)

const reasonWidth = 400

// PrintVerify names each failure, sums up what went unchecked, and ends with the verdict.
func PrintVerify(w io.Writer, r *verify.Report) error {
	var text strings.Builder
	printFailures(&text, r.Failed)
	reasons, names := groupNames(r.Unchecked, func(f verify.Finding) (string, string) { return f.Reason, f.Name })
	for _, reason := range reasons {
		count := len(names[reason])
		which := phrase.AndOthers(term.Safe(names[reason][0]), count)
		if count > 1 && count == r.Tensors {
			which = "all " + phrase.Tensors(count)
		}
		if reason == verify.NoChecksum {
			reason += ", so changed values can go unnoticed"
		}
		fmt.Fprintf(&text, "unchecked %s: %s\n", which, term.Clip(reason, reasonWidth))
	}
	verdict := "ok"
	if !r.OK {
		verdict = phrase.Count(len(r.Failed), "failure", "failures")
	}
	fmt.Fprintf(&text, "%s: %s, %s read; %d checked against a checksum, %d unchecked\n",
		verdict, phrase.Tensors(r.Tensors), phrase.Bytes(r.Bytes), r.Checked, len(r.Unchecked))
	_, err := io.WriteString(w, text.String())
	return err
}

// printFailures gives each failure a line. Those of a server that stopped answering share one, as they share a cause.
func printFailures(w io.Writer, failures []verify.Finding) {
	var unread, unreadTensors int
	for _, failure := range failures {
		if errors.Is(failure.Err, fault.ErrUnreachable) {
			unread++
			if !failure.IsFile {
				unreadTensors++
			}
		}
	}
	hasNamedServer := false
	for _, failure := range failures {
		which := term.Safe(failure.Name)
		if unread > 1 && errors.Is(failure.Err, fault.ErrUnreachable) {
			if hasNamedServer {
				continue
			}
			hasNamedServer = true
			tensors := phrase.Count(unreadTensors, "tensor was", "tensors were")
			which = fmt.Sprintf("%s (%s not read)", phrase.AndOthers(which, unread), tensors)
		}
		fmt.Fprintf(w, "FAILED %s: %s\n", which, term.Clip(failure.Reason, reasonWidth))
	}
}
