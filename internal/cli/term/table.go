package term

import "strings"

const (
	gap = 2
	// A longer cell pushes its own row aside instead of widening every row.
	widestColumn = 100
)

// Column describes one column of a [Table].
type Column struct {
	Title string
	Right bool // aligned at its right edge, as numbers are
	Width int
}

// Table lays out rows of safe text. It holds no rows, so a caller passes each
// to Fit and then to Row, and a million of them need no memory.
type Table []Column

// RightAligned returns columns for numbers.
func RightAligned(titles ...string) Table {
	table := make(Table, len(titles))
	for i, title := range titles {
		table[i] = Column{Title: title, Right: true}
	}
	return table
}

// Titles returns the cells of the heading.
func (t Table) Titles() []string {
	titles := make([]string, len(t))
	for i, column := range t {
		titles[i] = column.Title
	}
	return titles
}

// Fit widens the columns to hold a row.
func (t Table) Fit(cells []string) {
	for i, cell := range cells {
		if width := Width(cell); width <= widestColumn {
			t[i].Width = max(t[i].Width, width)
		}
	}
}

// FitAll widens the columns to hold the titles and count rows.
func (t Table) FitAll(count int, cells func(row int) []string) {
	t.Fit(t.Titles())
	for row := range count {
		t.Fit(cells(row))
	}
}

// Width returns the columns that the widest row may take.
func (t Table) Width() int {
	width := gap * (len(t) - 1)
	for _, column := range t {
		width += column.Width
	}
	return width
}

// Row returns the cells as one line, without a newline.
func (t Table) Row(cells []string) string {
	var line strings.Builder
	var used, edge int
	for i, cell := range cells {
		width, start := Width(cell), edge
		if t[i].Right {
			start += t[i].Width - width
		}
		if i > 0 {
			start = max(start, used+gap)
		}
		line.WriteString(strings.Repeat(" ", max(start-used, 0)))
		line.WriteString(cell)
		used = max(start, used) + width
		edge += t[i].Width + gap
	}
	return strings.TrimRight(line.String(), " ")
}
