package hdf5_test

import (
	"reflect"
	"testing"

	"tensorfs/formats/tensor"
)

// groups appends groups of link messages to a file with a version 0 superblock.
type groups struct{ data []byte }

func (g *groups) root() uint64 { return le.Uint64(g.data[64:]) }
func (g *groups) next() uint64 { return uint64(len(g.data)) }

// push adds a group, and makes it the root.
func (g *groups) push(links ...[]byte) {
	message := func(kind uint16, body []byte) []byte {
		body = append(body, make([]byte, -len(body)&7)...)
		return append(le.AppendUint32(le.AppendUint16(le.AppendUint16(nil, kind), uint16(len(body))), 0), body...)
	}
	const none = ^uint64(0)
	messages := message(2, le.AppendUint64(le.AppendUint64([]byte{0, 0}, none), none))
	for _, link := range links {
		messages = append(messages, message(6, link)...)
	}
	le.PutUint64(g.data[64:], g.next())
	g.data = append(le.AppendUint64(le.AppendUint64(g.data, 1), uint64(len(messages))), messages...)
}

func hard(name string, address uint64) []byte {
	return le.AppendUint64(append([]byte{1, 0, byte(len(name))}, name...), address)
}

func soft(name, target string) []byte {
	return append(le.AppendUint16(append([]byte{1, 8, 1, byte(len(name))}, name...), uint16(len(target))), target...)
}

func TestLinks(t *testing.T) {
	g := groups{load(t, "hard-links.h5")}
	g.push(hard("m", g.root()), hard("self", g.next()), soft("alias", "/self/m/./head"),
		soft("again", "alias"), soft("loop", "loop"))
	model, tensors := parse(t, g.data)
	for _, name := range []string{"alias", "again", "m/head", "m/decoder/embedding"} {
		if !reflect.DeepEqual(tensors[name].Parts, tensors["m/encoder/embedding"].Parts) {
			t.Errorf("%s is not tied", name)
		}
	}
	wantError(t, tensors["loop"].Err(), tensor.ErrUnsupported, "soft links")
	if got := model.Metadata["self"]; !reflect.DeepEqual(got, map[string]any{"link": "/"}) {
		t.Errorf("the cycle is noted as %v", got)
	}
}

func TestRepeatedName(t *testing.T) {
	g := groups{load(t, "hard-links.h5")}
	g.push(hard("a", g.root()), soft("a", "b"))
	wantRefusal(t, g.data, tensor.ErrMalformed, "twice")
}

func TestExponentialSharing(t *testing.T) {
	g := groups{load(t, "hard-links.h5")}
	for range 60 {
		g.push(hard("a", g.root()), hard("b", g.root()))
	}
	wantRefusal(t, g.data, tensor.ErrUnsupported, "expand past")
}

func TestDeepNesting(t *testing.T) {
	g := groups{load(t, "hard-links.h5")}
	for range 1000 {
		g.push(hard("a", g.root()))
	}
	wantRefusal(t, g.data, tensor.ErrUnsupported, "nesting")
}
