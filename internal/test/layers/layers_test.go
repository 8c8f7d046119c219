// Package layers checks that imports run one way, and that only the commands print.
package layers

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// layers lists every folder, lowest first. A package may import from its own folder and from earlier lines.
// It belongs to the longest listed folder that holds it.
var layers = [][]string{
	{"formats/tensor", "internal/lazy", "internal/lru", "internal/progress", "internal/sys"},
	{"internal/fault", "internal/memory"},
	{"internal/names", "internal/parallel", "internal/phrase", "internal/write"},
	{"cache", "internal/mount"},
	{"internal/source"},
	{"internal/array"},
	{"internal/model"},
	{"internal/parse"},
	{"formats/*"},
	// These find a model's files and choose their parsers, so they stand on the formats.
	{"internal/model/detect"},
	{"internal/model/shards", "internal/model/copied"},
	{"internal/model/pipeline", "internal/model/choose"},
	{"internal/model/companion"},
	{"internal/model/load", "internal/arch"},
	{"internal/tokenizer"},
	{"internal/transform"},
	{"internal/vfs"},
	{"internal/recipe", "internal/convert", "internal/inspect", "internal/serve"},
	{"formats"},
	{"fs"},
	{"internal/cli"},
	{"cmd"},
	{"internal/test"},
}

// exceptions are the imports that go against that order, each with its reason.
var exceptions = map[[2]string]string{
	{"internal/parse/training", "formats/torch"}: "training checkpoints are made of torch's files",
}

var (
	// The standard flag is not listed: xxh3 brings it in through cpuid, which defines none unless asked.
	terminal = regexp.MustCompile(`^(golang.org/x/term|github.com/(mattn/go-runewidth|vbauerster/mpb|spf13/))`)
	printing = regexp.MustCompile(`\b(os\.Std(out|err)|fmt\.Print|flag\.Parse)|` +
		`[^.\w](s?log\.(Print|Fatal|Default|Info|Warn|Error)|print(ln)?\()`)
)

// locate returns the folder that a package belongs to, and that folder's layer. The layer is -1 if there is none.
func locate(name string) (folder string, layer int) {
	for folder = name; folder != "."; folder = path.Dir(folder) {
		listed := folder
		if path.Dir(folder) == "formats" && folder != "formats/tensor" {
			listed = "formats/*"
		}
		layer = slices.IndexFunc(layers, func(line []string) bool { return slices.Contains(line, listed) })
		if layer >= 0 {
			return listed, layer
		}
	}
	return "", -1
}

func isCommand(name string) bool {
	folder, _ := locate(name)
	return folder == "cmd" || folder == "internal/cli"
}

// packages returns the words of a go list template for each of the module's packages.
func packages(t *testing.T, template string) map[string][]string {
	out, err := exec.Command("go", "list", "-f", "{{.ImportPath}}"+template, "tensorfs/...").Output()
	found := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Split(strings.TrimSpace(line), "\t")
		found[strings.TrimPrefix(words[0], "tensorfs/")] = words[1:]
	}
	if err != nil || found["fs"] == nil || found["formats"] == nil || found["internal/model"] == nil {
		t.Fatalf("go list gave %d packages: %v", len(found), err)
	}
	return found
}

func TestImportsRunOneWay(t *testing.T) {
	for name, imports := range packages(t, "{{range .Imports}}\t{{.}}{{end}}") {
		folder, layer := locate(name)
		if layer < 0 {
			t.Errorf("%s is in no layer", name)
		}
		for _, imported := range imports {
			other, isOwn := strings.CutPrefix(imported, "tensorfs/")
			otherFolder, otherLayer := locate(other)
			isUpward := isOwn && otherFolder != folder && otherLayer >= layer
			isFUSE := strings.HasPrefix(imported, "github.com/hanwen/go-fuse")
			if isUpward && exceptions[[2]string{name, other}] == "" ||
				terminal.MatchString(imported) && !isCommand(name) || isFUSE && folder != "fs" {
				t.Errorf("%s imports %s", name, other)
			}
		}
	}
}

// Reading the files also tells Go's test cache what both tests depend on.
func TestOnlyCommandsPrint(t *testing.T) {
	for name, words := range packages(t, "\t{{.Dir}}{{range .GoFiles}}\t{{.}}{{end}}") {
		for _, file := range words[1:] {
			path := filepath.Join(words[0], file)
			text, err := os.ReadFile(path)
			if found := printing.Find(text); err != nil || found != nil && !isCommand(name) {
				t.Errorf("%s: %q, %v", path, found, err)
			}
		}
	}
}
