package main

import (
	"strings"
	"testing"

	"tensorfs/internal/cli/exit"
)

func TestLsDepth(t *testing.T) {
	inScratch(t)
	const ls = "ls models/m.safetensors --depth "
	for arguments, want := range map[string]string{
		"1":           "l 2 7 87.5% 10 B 90.9%",
		"1 --json l*": `{ "groups": [ { "prefix": "l", "tensors": 2, "parameters": 7, "bytes": 10 } ] }`,
	} {
		if got, _ := invoke(t, exit.OK, ls+arguments); !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("--depth %s prints %s, want %s", arguments, got, want)
		}
	}
	for _, bad := range []string{"0", "-1", "two"} {
		invoke(t, exit.Usage, ls+bad)
	}
	invoke(t, exit.Failed, ls+"1 absent")
}
