package main

import (
	"os"
	"os/user"
	"strings"
	"testing"
)

func TestOnlyMountsFormIsAHelperCall(t *testing.T) {
	inScratch(t)
	if err := os.Mkdir("convert", 0o755); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]bool{
		"/absent.zt /mnt -o rw":  true,
		"absent.zt /mnt -o rw":   true,
		"models /mnt -o rw":      true,
		"models /mnt":            false,
		"mont /mnt -o rw":        false,
		"mont a.zt /mnt -o rw":   false,
		"convert a.zt -o b.zt":   false,
		"--x=a.b /mnt -o ro,dev": false,
	} {
		if got := isHelperCall(strings.Fields(line)); got != want {
			t.Errorf("%q: got %v", line, got)
		}
	}
}

func TestHomeComesFromTheAccountUnlessItIsOurs(t *testing.T) {
	account, err := user.Current()
	if err != nil {
		t.Skip(err)
	}
	ours := t.TempDir()
	for home, want := range map[string]string{ours: ours, "": account.HomeDir, ours + "/absent": account.HomeDir} {
		if got := ownHome(home); got != want {
			t.Errorf("%q: got %q, want %q", home, got, want)
		}
	}
}
