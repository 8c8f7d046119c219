// Package listing sums tensors and prints them as the tables of `tensorfs ls`.
// All text from the model is escaped, and tied tensors count once.
package listing

import (
	"bufio"
	"cmp"
	"io"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/model"
	"tensorfs/internal/phrase"
)

const (
	narrowestNames = 20  // below this, a row overflows the terminal instead
	typeWidth      = 24  // of a dtype or a layout, which a file may name as it likes
	errorWidth     = 400 // an error may quote a name of any length
	nodeWidth      = 200 // of an ONNX node's name
	nodeColumn     = 5   // USED BY, which is shown only if an ONNX node takes one of the tensors
)

// Print writes the picked tensors as a table, between the model's format and
// their totals. Where the table is wider than columns, names are folded under
// headings, and the node that takes a tensor goes beneath its row. With columns 0,
// every row starts with a whole name and ends with that node.
func Print(w io.Writer, header *tensor.Model, picked []int, ties model.Ties, weights Weights, columns int) error {
	out := bufio.NewWriter(w)
	line := func(text string) { _, _ = out.WriteString(text + "\n") } // Flush reports the error

	line("format: " + Format(header))
	if len(header.Metadata) > 0 {
		line(metadataLine(header.Metadata))
	}
	line("")

	table := measure(header.Tensors, picked, weights)
	nodesBeneath := len(table) > nodeColumn && columns > 0 && table.Width() > columns
	if nodesBeneath {
		table = table[:nodeColumn]
	}
	var names *nameFitter
	if excess := table.Width() - columns; columns > 0 && excess > 0 && table[0].Width > narrowestNames {
		table[0].Width = max(table[0].Width-excess, narrowestNames)
		names = &nameFitter{width: table[0].Width}
	}
	line(table.Row(table.Titles()))
	for _, i := range picked {
		t := &header.Tensors[i]
		rows := rowsOf(t, weights)
		under := indent // of the lines beneath the row
		if names != nil {
			heading, name := names.fold(rows[0][0])
			rows[0][0] = name
			if heading != "" {
				line(heading)
			}
			if names.heading != "" {
				under += indent
			}
		}
		if len(table) > nodeColumn {
			rows[0] = append(rows[0], usedBy(t, nodeWidth))
		}
		line(table.Row(rows[0]))
		for _, part := range rows[1:] {
			part[0] = under + strings.TrimPrefix(part[0], indent)
			line(table.Row(part))
		}
		if nodesBeneath {
			label := under + "^ used by "
			if node := usedBy(t, columns-len(label)); node != "" {
				line(label + node)
			}
		}
		if first, tied := ties.TiedTo(i); tied {
			line(under + "^ tied to " + term.Safe(header.Tensors[first].Name))
		}
		if err := t.Err(); err != nil {
			line(under + "^ error: " + term.Clip(err.Error(), errorWidth))
		}
	}
	line("")
	line(Sum(header.Tensors, picked, ties, weights).String())
	return out.Flush()
}

func measure(tensors []tensor.Tensor, picked []int, weights Weights) term.Table {
	table := term.Table{
		{Title: "NAME"}, {Title: "DTYPE"}, {Title: "SHAPE"}, {Title: "SIZE", Right: true}, {Title: "ENCODING"},
	}
	table.Fit(table.Titles())
	nodes := term.Column{Title: "USED BY"}
	for _, i := range picked {
		for _, row := range rowsOf(&tensors[i], weights) {
			table.Fit(row)
		}
		nodes.Width = max(nodes.Width, term.Width(usedBy(&tensors[i], nodeWidth)))
	}
	if nodes.Width > 0 {
		nodes.Width = max(nodes.Width, len(nodes.Title))
		table = append(table, nodes)
	}
	return table
}

// rowsOf returns a tensor's row and, unless it is dense, one for each part.
func rowsOf(t *tensor.Tensor, weights Weights) [][]string {
	name := cmp.Or(term.Safe(t.Name), `""`)
	if t.Layout == tensor.Dense {
		stored := encoding(&t.Parts[0])
		if role := weights.role(t); role != "" {
			stored = strings.TrimPrefix(stored+", "+role, "raw, ")
		}
		return [][]string{row(name, t.DType, t.Shape, t.Size(), stored)}
	}
	rows := [][]string{row(name, t.DType, t.Shape, t.Size(), term.Clip(t.Layout, typeWidth))}
	for i := range t.Parts {
		part := &t.Parts[i]
		rows = append(rows, row(indent+"/"+term.Safe(part.Name), part.DType, part.Shape, part.Size, encoding(part)))
	}
	return rows
}

func row(name string, dtype tensor.DType, shape tensor.Shape, size int64, encoding string) []string {
	return []string{name, term.Clip(dtype.String(), typeWidth), shape.String(), phrase.Bytes(size), encoding}
}

func encoding(part *tensor.Part) string {
	if part.Err != nil {
		return "-"
	}
	if pieces := array.Pieces(part); pieces > 0 {
		return phrase.Count(pieces, "piece", "pieces")
	}
	return part.Encoding()
}
