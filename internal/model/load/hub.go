package load

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"tensorfs/internal/model/detect"
	"tensorfs/internal/names"
	"tensorfs/internal/source/remote"
)

// suggestHub adds to a failure the hf:// address that the user may have meant.
func suggestHub(location string, err error) error {
	address := remote.HubAddressFor(location)
	if address == "" {
		return err
	}
	if !remote.IsAddress(location) && (!errors.Is(err, fs.ErrNotExist) || isMeantAsPath(location, address)) {
		return err
	}
	return fmt.Errorf("%w; for the model on the Hugging Face hub, write %s", err, names.ShellWord(address))
}

// isMeantAsPath tells run/step-9 and out/model.gguf from owner/name.
func isMeantAsPath(location, address string) bool {
	_, err := os.Stat(filepath.Dir(location))
	return err == nil || address == "hf://"+location && detect.ByName(location) != nil
}
