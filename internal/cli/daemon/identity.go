package daemon

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

// errSameMount says that the folder already shows just what was asked for, so that there is nothing to do.
var errSameMount = errors.New("the same mount is there")

// identityOf is equal for two mounts only if they have the same source, flags and content.
// content is that of the model, or nil for a folder of models, which the mount follows anyway.
func identityOf(config Config, source string, content []byte) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %x %q %v\n", source, content, config.Recipe.Words(), config.All)
	fmt.Fprintf(hash, "%q %d %v %v\n",
		config.Model.CacheDir, config.Model.CacheSize, config.Model.NoVerify, config.Model.NoMmap)
	fmt.Fprintf(hash, "%v %v %d %q\n", config.FS.Nest, config.FS.AllowOther, config.FS.MaxShardSize,
		slices.Sorted(slices.Values(config.FS.MountOptions)))
	if config.Recipe.IsWritable { // the content does not cover this overlay
		overlay, _ := filepath.Abs(config.Recipe.Overlay)
		fmt.Fprintf(hash, "%q\n", overlay)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}
