package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

// editedOverlay returns an overlay that a writable mount with those flags has made, in which script has run.
func editedOverlay(t *testing.T, source, script string, flags ...string) string {
	overlay := t.TempDir()
	m := mountWritable(t, source, overlay, flags...)
	m.shell(script)
	succeed(t, binary, "unmount", m.root)
	return overlay
}

func copyOf(t *testing.T, folder string) string {
	copied := t.TempDir()
	check(t, os.CopyFS(copied, os.DirFS(folder)))
	return copied
}

func TestAnOverlayNeedsTheFlagsThatItWasMadeWith(t *testing.T) {
	base, adapter := fixture.Path("lora/bases/llama"), copyOf(t, fixture.Path("lora/patterns"))
	check(t, os.Remove(adapter+"/expected.safetensors"))
	overlay := editedOverlay(t, base, "true", "--lora", adapter, "--set", "a=1", "--set", "b=2")

	moved := copyOf(t, adapter)
	succeed(t, binary, "ls", copyOf(t, base), "--overlay", overlay,
		"--set=b=2", "--set=a=1", "--dequantize", "--lora-scale=1.0", "--lora", moved)

	weights, err := os.ReadFile(moved + "/adapter_model.safetensors")
	check(t, err)
	weights[len(weights)-2] ^= 1
	retrained := copyOf(t, adapter)
	fixture.Write(t, weights, retrained, "adapter_model.safetensors")
	for _, flags := range [][]string{
		{"--set=a=1", "--set=b=2"},
		{"--set=a=1", "--set=b=2", "--lora", retrained},
		{"--set=a=1", "--set=b=2", "--lora", adapter, "--lora-scale=2"},
		{"--set=a=1", "--set=b=2", "--lora", adapter, "--drop=*norm*"},
		{"--set=a=2", "--set=b=2", "--lora", adapter},
		{"--set=b=2", "--lora", adapter},
	} {
		args := slices.Concat([]string{"ls", base, "--overlay", overlay}, flags)
		wantFailure(t, run(t, binary, args...), 2, "other flags", "--lora "+adapter, "--set a=1 --set b=2")
	}
}

func TestAnOverlayNeedsTheConfigThatItWasMadeWith(t *testing.T) {
	withConfig := func(text string) []string {
		return []string{"--config", folderOf(t, map[string]string{"config.json": text})}
	}
	source := abc(t)
	overlay := editedOverlay(t, source, "true", withConfig(`{"a": 1, "b": {"c": Infinity, "d": 2}}`)...)
	list := []string{"ls", source, "--overlay", overlay}
	succeed(t, binary, append(list, withConfig(`{"b":{"d":2,"c":Infinity},"a":1}`)...)...)
	other := withConfig(`{"a": 1, "b": {"c": Infinity, "d": 3}}`)
	wantFailure(t, run(t, binary, append(list, other...)...), 2, "other flags", "--config")
}

// The journals hold fingerprints of models of each kind. If one is refused, so are the overlays that users have.
func TestAJournalOfSchema2OpensOnItsOwnModel(t *testing.T) {
	text, err := os.ReadFile(fixture.Path("released/journal2.json"))
	check(t, err)
	var cases map[string]string
	check(t, json.Unmarshal(text, &cases))
	if len(cases) == 0 {
		t.Fatal("no cases")
	}
	t.Chdir(fixture.Path("."))
	for name, arguments := range cases {
		t.Run(name, func(t *testing.T) {
			words := strings.Fields(arguments)
			source, flags := words[0], words[1:]
			overlay := "released/journal2/" + name
			m := mount(t, source, append(flags, "--overlay", overlay)...)
			m.wantBytes("moved.bin", []byte("edit"))
			wantFailure(t, run(t, binary, "ls", abc(t), "--overlay", overlay), 2, "different model")
		})
	}
}

func TestFlagsThatAreAddedLaterRunAfterTheOverlay(t *testing.T) {
	source := fixture.Path("released/whole.safetensors")
	const edit = `printf '\x80\x3f' | dd of=model.layers.0.bias.bin conv=notrunc status=none
		echo '{"kept": "edit", "changed": "edit", "dropped": "edit"}' >__metadata__.json`
	overlay := editedOverlay(t, source, edit, "--set", "kept=flag")
	added := []string{"--set=kept=flag", "--dtype=float32", "--set=changed=flag", "--unset=dropped"}

	m := mount(t, source, append(added, "--overlay", overlay)...)
	if bias := m.read("model.layers.0.bias.bin"); len(bias) != 32 || !bytes.HasPrefix(bias, float32One) {
		t.Errorf("the edited bias is %x", bias)
	}
	var metadata map[string]string
	m.decode("__metadata__.json", &metadata)
	if len(metadata) != 2 || metadata["kept"] != "edit" || metadata["changed"] != "flag" {
		t.Errorf("got %v", metadata)
	}
	args := slices.Concat([]string{"mount", source, mountpoint(t), "--overlay", overlay, "--writable"}, added[:2])
	wantFailure(t, run(t, binary, args...), 2, "--set kept=flag")
}

var float32One = []byte{0, 0, 0x80, 0x3f}

func TestAJournalOfSchema1OpensOnItsOwnModel(t *testing.T) {
	source := fixture.Path("released/whole.safetensors")
	for _, c := range []struct {
		overlay string
		flags   []string
		zeros   int // the edit has zeroed four bytes of the weight, as it was typed then
	}{
		{overlay: "journal1", zeros: 4},
		{overlay: "journal1", flags: []string{"--writable"}, zeros: 4},
		{overlay: "journal1", flags: []string{"--dtype=float32"}, zeros: 8},
		{overlay: "journal1-float32", flags: []string{"--dtype=float32"}, zeros: 4},
	} {
		unedited := mount(t, source, slices.DeleteFunc(slices.Clone(c.flags), isWritableFlag)...)
		weight := unedited.read("model.layers.0.weight.bin")
		clear(weight[:c.zeros])
		m := mount(t, source, append(c.flags, "--overlay", copyOf(t, fixture.Path("released/"+c.overlay)))...)
		m.wantBytes("model.layers.0.weight.bin", weight)
		m.wantBytes("moved.bin", unedited.read("model.layers.0.bias.bin"))
		if len(m.index()) != 2 {
			t.Errorf("%+v: got %v", c, m.index())
		}
	}
	for overlay, model := range map[string]string{"journal1": abc(t), "journal1-float32": source} {
		listing := run(t, binary, "ls", model, "--overlay", fixture.Path("released/"+overlay))
		wantFailure(t, listing, 2, "different model")
	}
}

func isWritableFlag(flag string) bool { return flag == "--writable" }

func TestAConfigInTheOverlayReplacesTheModels(t *testing.T) {
	source, overlay, out := fixture.Path("lora/bases/llama"), t.TempDir(), t.TempDir()
	m := mountWritable(t, source, overlay)
	original := string(m.read(".tensorfs/safetensors/config.json"))
	files := map[string]string{
		"config.json":            strings.Replace(original, "{", `{"edited": true,`, 1),
		"generation_config.json": `{"top_k": 3}`,
	}
	for name, text := range files {
		m.rewrite(name, text)
	}
	succeed(t, binary, "convert", source, out+"/model/", "--overlay", overlay)
	for name, text := range files {
		m.wantBytes(".tensorfs/safetensors/"+name, []byte(text))
		if written, err := os.ReadFile(out + "/model/" + name); err != nil || string(written) != text {
			t.Errorf("%s: got %q, %v", name, written, err)
		}
	}
	m.rewrite("config.json", "{")
	m.wantRefused(".tensorfs/safetensors/config.json", unix.EIO, "not valid")
	wantFailure(t, run(t, binary, "ls", source, "--overlay", overlay), 3, "config.json", "not valid")
	m.shell("rm config.json")
	m.wantBytes(".tensorfs/safetensors/config.json", []byte(original))
}

func TestAJournalOrASidecarPastItsLimitIsRefused(t *testing.T) {
	for _, name := range []string{".tensorfs-journal", "c.json", "__metadata__.json", "config.json"} {
		overlay := t.TempDir()
		check(t, os.Truncate(fixture.Write(t, nil, overlay, name), 1<<30+1))
		wantFailure(t, run(t, binary, "ls", abc(t), "--overlay", overlay), 3, name, "over the limit")
	}
}
