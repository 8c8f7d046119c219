package heatmap

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"strconv"

	"golang.org/x/image/font"
	"golang.org/x/image/font/inconsolata"
	"golang.org/x/image/math/fixed"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/write/atomicfile"
)

const letterWidth, lineHeight = 8, 20 // in pixels

var (
	paper     = color.RGBA{255, 255, 255, 255}
	ink       = color.RGBA{0, 0, 0, 255}
	nanColour = color.RGBA{255, 0, 255, 255}
	infColour = color.RGBA{0, 200, 0, 255}
)

type canvas struct{ *image.RGBA }

// newCanvas returns blank paper under a heading, whose first line is bold.
func newCanvas(width, height int, heading []string) canvas {
	c := canvas{image.NewRGBA(image.Rect(0, 0, width, height))}
	c.fill(c.Rect, paper)
	face := inconsolata.Bold8x16
	for i, line := range heading {
		c.write(2*letterWidth, (i+1)*lineHeight, ascii(line, width/letterWidth-4), face, ink)
		face = inconsolata.Regular8x16
	}
	return c
}

// ascii escapes text, as the font has few other letters, and cuts it to a length.
func ascii(text string, letters int) string {
	quoted := strconv.QuoteToASCII(text)
	return term.Clip(quoted[1:len(quoted)-1], letters)
}

func (c canvas) save(path string) error {
	var file bytes.Buffer
	if err := png.Encode(&file, c.RGBA); err != nil {
		return err
	}
	return atomicfile.Write(path, &file)
}

func (c canvas) fill(r image.Rectangle, colour color.RGBA) {
	draw.Draw(c.RGBA, r, image.NewUniform(colour), image.Point{}, draw.Src)
}

func (c canvas) frame(r image.Rectangle, thickness int, colour color.RGBA) {
	inner := r.Inset(thickness)
	c.fill(image.Rect(r.Min.X, r.Min.Y, r.Max.X, inner.Min.Y), colour)
	c.fill(image.Rect(r.Min.X, inner.Max.Y, r.Max.X, r.Max.Y), colour)
	c.fill(image.Rect(r.Min.X, r.Min.Y, inner.Min.X, r.Max.Y), colour)
	c.fill(image.Rect(inner.Max.X, r.Min.Y, r.Max.X, r.Max.Y), colour)
}

// text writes a line whose middle is at the height y.
func (c canvas) text(x, y int, line string) { c.write(x, y, line, inconsolata.Regular8x16, ink) }

// centred writes a line whose middle is at x and y.
func (c canvas) centred(x, y int, line string, colour color.RGBA) {
	c.write(x-len(line)*letterWidth/2, y, line, inconsolata.Regular8x16, colour)
}

func (c canvas) write(x, y int, line string, face font.Face, colour color.RGBA) {
	drawer := font.Drawer{Dst: c.RGBA, Src: image.NewUniform(colour), Face: face, Dot: fixed.P(x, y+5)}
	drawer.DrawString(line)
}
