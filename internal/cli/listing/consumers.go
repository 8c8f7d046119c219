package listing

import (
	"cmp"
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
)

// usedBy names the first node that takes a tensor and counts its other uses, as
// safe text of at most width columns, unless the count leaves too few for a name.
// Any file may call an attribute "consumers", so one of another shape gives "".
func usedBy(t *tensor.Tensor, width int) string {
	consumers, _ := t.Attributes["consumers"].([]any)
	if len(consumers) == 0 {
		return ""
	}
	first, _ := consumers[0].(map[string]any)
	node, _ := first["node"].(string)
	output, _ := first["output"].(string)
	op, _ := first["op"].(string)
	name := cmp.Or(node, output, op)
	if name == "" {
		return ""
	}
	// Exporters mostly put the operator in the name.
	if !strings.Contains(name, op) {
		name += " (" + op + ")"
	}
	more := ""
	if len(consumers) > 1 {
		more = fmt.Sprintf(" (+%d more)", len(consumers)-1)
	}
	return term.Clip(name, max(width-len(more), narrowestNames)) + more
}
