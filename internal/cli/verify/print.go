package verify

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"tensorfs/internal/cli/term"
)

const reasonWidth = 400

// Print names each failure, sums up what went unchecked, and ends with the verdict.
func (r *Report) Print(w io.Writer) error {
	var text strings.Builder
	for i, failure := range r.Failed {
		which := term.Safe(failure.Name)
		switch nth, isUnreachable := slices.BinarySearch(r.unreachable, i); {
		case isUnreachable && nth > 0: // they share one cause, and so one line
			continue
		case isUnreachable && len(r.unreachable) > 1:
			which = fmt.Sprintf("%s (%s not read)", term.AndOthers(which, len(r.unreachable)), term.Count(r.unreadTensors, "tensor was", "tensors were"))
		}
		fmt.Fprintf(&text, "FAILED %s: %s\n", which, term.Clip(failure.Reason, reasonWidth))
	}
	reasons, names := term.GroupNames(r.Unchecked, func(f Finding) (string, string) { return f.Reason, f.Name })
	for _, reason := range reasons {
		count := len(names[reason])
		which := term.AndOthers(term.Safe(names[reason][0]), count)
		if count > 1 && count == r.Tensors {
			which = "all " + term.Count(count, "tensor", "tensors")
		}
		if reason == noChecksum {
			reason += ", so changed values can go unnoticed"
		}
		fmt.Fprintf(&text, "unchecked %s: %s\n", which, term.Clip(reason, reasonWidth))
	}
	verdict := "ok"
	if !r.OK {
		verdict = term.Count(len(r.Failed), "failure", "failures")
	}
	fmt.Fprintf(&text, "%s: %s, %s read; %d checked against a checksum, %d unchecked\n",
		verdict, term.Count(r.Tensors, "tensor", "tensors"), term.Bytes(r.Bytes), r.Checked, len(r.Unchecked))
	_, err := io.WriteString(w, text.String())
	return err
}
