// Package layers checks that imports run one way, and that only the commands print.
package layers

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	commands = regexp.MustCompile(`^tensorfs/(cmd|internal/cli)/`)
	// The standard flag is not listed: xxh3 brings it in through cpuid, which defines none unless asked.
	terminal = regexp.MustCompile(`^(golang.org/x/term|github.com/(mattn/go-runewidth|vbauerster/mpb|spf13/))`)
	// What opens, changes or lays out a model stands above it.
	aboveModel = regexp.MustCompile(`^tensorfs/(internal/(model/|transform|vfs)|formats/(hdf5|numpy|onnx|safetensors|torch|zt))`)
	printing   = regexp.MustCompile(`\b(os\.Std(out|err)|fmt\.Print|flag\.Parse)|[^.\w](s?log\.(Print|Fatal|Default|Info|Warn|Error)|print(ln)?\()`)
)

// beneathCommands returns the words of a go list template for each package that is no command's.
func beneathCommands(t *testing.T, template string) map[string][]string {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{.ImportPath}}"+template, "tensorfs/...").Output()
	found := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Split(strings.TrimSpace(line), "\t")
		if strings.HasPrefix(words[0], "tensorfs/") && !commands.MatchString(words[0]) {
			found[words[0]] = words[1:]
		}
	}
	if err != nil || found["tensorfs/fs"] == nil || found["tensorfs/formats"] == nil || found["tensorfs/internal/model"] == nil {
		t.Fatalf("go list gave %d packages: %v", len(found), err)
	}
	return found
}

func TestImportsRunOneWay(t *testing.T) {
	for name, dependencies := range beneathCommands(t, "{{range .Deps}}\t{{.}}{{end}}") {
		for _, other := range dependencies {
			if commands.MatchString(other) || terminal.MatchString(other) || name == "tensorfs/internal/model" && aboveModel.MatchString(other) {
				t.Errorf("%s depends on %s", name, other)
			}
		}
	}
}

// Reading the files also tells Go's test cache what both tests depend on.
func TestOnlyCommandsPrint(t *testing.T) {
	for _, words := range beneathCommands(t, "\t{{.Dir}}{{range .GoFiles}}\t{{.}}{{end}}") {
		for _, name := range words[1:] {
			path := filepath.Join(words[0], name)
			text, err := os.ReadFile(path)
			if found := printing.Find(text); err != nil || found != nil {
				t.Errorf("%s: %q, %v", path, found, err)
			}
		}
	}
}
