package verify

import (
	"fmt"
	"io"
	"strings"

	"tensorfs/internal/cli/term"
)

const reasonWidth = 400

// Print names each failure, sums up what went unchecked, and ends with the verdict.
func (r *Report) Print(w io.Writer) error {
	var text strings.Builder
	for _, failure := range r.Failed {
		fmt.Fprintf(&text, "FAILED %s: %s\n", term.Safe(failure.Name), term.Clip(failure.Reason, reasonWidth))
	}
	var reasons []string
	names := map[string][]string{}
	for _, finding := range r.Unchecked {
		if names[finding.Reason] == nil {
			reasons = append(reasons, finding.Reason)
		}
		names[finding.Reason] = append(names[finding.Reason], finding.Name)
	}
	for _, reason := range reasons {
		which := term.Safe(names[reason][0])
		if count := len(names[reason]); count > 1 && count == r.Tensors {
			which = "all " + term.Count(count, "tensor", "tensors")
		} else if count > 1 {
			which += " and " + term.Count(count-1, "other", "others")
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
