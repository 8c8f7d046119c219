// Package status defines .tensorfs/status.json, which a server writes and
// `tensorfs status` reads. Scripts read it too, so keys are added but never changed.
package status

import "time"

// Path is where a mount keeps its report.
const Path = ".tensorfs/status.json"

// ManyModels is the Format at the top of a mount of all models in a folder.
const ManyModels = "all"

// Report is a server's state at one moment.
type Report struct {
	PID         int       `json:"pid"`
	Source      string    `json:"source"`
	Flags       []string  `json:"flags"` // those that change the model
	Mountpoint  string    `json:"mountpoint"`
	Identity    string    `json:"identity,omitempty"` // equal for mounts of the same content with the same flags
	Format      string    `json:"format"`
	Tensors     int       `json:"tensors"`
	Started     time.Time `json:"started"`
	OpenFiles   int64     `json:"open_files"`
	Goroutines  int       `json:"goroutines"`
	BytesServed int64     `json:"bytes_served"`
	// The kernel reads these files from the cache itself, so their bytes are not counted.
	PassthroughOpens int64    `json:"passthrough_opens"`
	Cache            Cache    `json:"cache"`
	Network          Network  `json:"network"`
	Notes            []string `json:"notes"`  // what the user should know about how the models were read
	Errors           []Error  `json:"errors"` // the most recent, oldest first
}

// Cache counts what this server asked of the cache.
type Cache struct {
	Dir          string `json:"dir"`
	Limit        int64  `json:"limit"`
	Hits         int64  `json:"hits"`
	Misses       int64  `json:"misses"`
	Evictions    int64  `json:"evictions"`
	BytesWritten int64  `json:"bytes_written"`
}

// Network counts what this server fetched: nothing, for a local source.
type Network struct {
	Requests     int64 `json:"requests"`
	BytesFetched int64 `json:"bytes_fetched"`
	// Waiting says why and until when a server has this one wait.
	Waiting string `json:"waiting,omitempty"`
}

// Error is the reason behind an errno that a client got.
type Error struct {
	Time  time.Time `json:"time"` // of the last occurrence
	Path  string    `json:"path"`
	Error string    `json:"error"`
	Count int64     `json:"count"`
}
