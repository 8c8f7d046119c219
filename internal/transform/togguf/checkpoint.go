package togguf

import (
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/phrase"
)

var (
	// besideText matches the parts of a model that do not compute the next token of a text.
	besideText = lazy.Regexp(`vision|visual|audio|projector|connector|image_newline|(^|\.)mtp\.`)
	// buffers matches what old versions of transformers saved, and now compute.
	buffers = lazy.Regexp(`\.rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$`)
)

const headName = "lm_head.weight"

// A checkpoint finds a language model's tensors by the names in its family's table, and tracks which are used.
type checkpoint struct {
	*model.Model
	family *arch.GGUFFamily
	// tableBody is the path of the model's body in the table, such as "model.", and body the one that it has here.
	tableBody, body string
	head            string // the name that the output head has here, or ""
	isUsed          map[string]bool
}

// newCheckpoint locates the body by the first layer's norm. A multimodal model or a trainer's wrapper puts the body
// further down, and a class without a head further up.
func newCheckpoint(m *model.Model, family *arch.GGUFFamily) *checkpoint {
	c := &checkpoint{Model: m, family: family, isUsed: map[string]bool{}}
	c.tableBody = family.LayerPrefix[:strings.IndexByte(family.LayerPrefix, '.')+1]
	c.body = c.tableBody
	landmark := family.InLayer(0, family.Layer["attn_norm"].Name+".weight")[len(c.tableBody):]
	for _, t := range slices.Backward(m.Header().Tensors) { // so that the first of several counts
		if besideText().MatchString(t.Name) {
			continue
		}
		if strings.HasSuffix("."+t.Name, "."+landmark) {
			c.body = strings.TrimSuffix(t.Name, landmark)
		}
		if strings.HasSuffix("."+t.Name, "."+headName) {
			c.head = t.Name
		}
	}
	return c
}

// ownName returns the name that the checkpoint has for one of the table's.
func (c *checkpoint) ownName(name string) string {
	if name == headName && c.head != "" {
		return c.head
	}
	if path, isInBody := strings.CutPrefix(name, c.tableBody); isInBody {
		return c.body + path
	}
	return name
}

// take returns a tensor by its name in the table, or nil, and marks it as used.
func (c *checkpoint) take(name string) *tensor.Tensor {
	// transformers 5 holds Mixtral's router under the usual name, and a training checkpoint then has that.
	for _, each := range []string{name, strings.Replace(name, ".block_sparse_moe.", ".mlp.", 1)} {
		if t, found := c.Find(c.ownName(each)); found {
			c.isUsed[t.Name] = true
			return t
		}
	}
	return nil
}

// checkAllUsed refuses a tensor that has no place in the GGUF, unless it lies beside the text model.
func (c *checkpoint) checkAllUsed(notes *model.Notes) error {
	var leftOut []string
	for i := range c.Header().Tensors {
		switch name := c.Header().Tensors[i].Name; {
		case c.isUsed[name] || buffers().MatchString(name):
		case besideText().MatchString(name):
			leftOut = append(leftOut, name)
		default:
			return fault.Unsupported("the tensor %.200q has no place in a %s GGUF of these sizes; "+
				"if the model does not need it, leave it out with --drop", name, c.family.Name)
		}
	}
	if len(leftOut) > 0 {
		notes.Addf("the GGUF holds only the text model, and leaves out the tensors for images, audio or "+
			"multi-token prediction: %s", phrase.AndOthers(fmt.Sprintf("%.100q", leftOut[0]), len(leftOut)))
	}
	return nil
}
