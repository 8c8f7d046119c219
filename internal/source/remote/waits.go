package remote

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"tensorfs/internal/lazy"
)

// A quota in a RateLimit header reads "resolvers";r=0;t=120: none remaining, and seconds until there are.
var (
	quota      = lazy.Regexp(`[^,]+`)
	quotaSpent = lazy.Regexp(`;\s*r\s*=\s*0\s*(;|$)`)
	quotaReset = lazy.Regexp(`;\s*t\s*=\s*(\d+)`)
)

// requestedWait returns how long a response asks the client to wait, or 0.
func requestedWait(header http.Header) time.Duration {
	wait := seconds(header.Get("Retry-After"))
	if until, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		now, err := http.ParseTime(header.Get("Date")) // the server's clock need not agree with ours
		if err != nil {
			now = time.Now()
		}
		wait = until.Sub(now)
	}
	for _, line := range header.Values("RateLimit") {
		for _, each := range quota().FindAllString(line, -1) {
			if reset := quotaReset().FindStringSubmatch(each); reset != nil && quotaSpent().MatchString(each) {
				wait = max(wait, seconds(reset[1])+time.Second) // it may have been rounded down
			}
		}
	}
	return max(wait, 0)
}

func seconds(text string) time.Duration {
	count, _ := strconv.ParseUint(text, 10, 32) // 0 for what is no number, and the maximum for too large a one
	return time.Duration(count) * time.Second
}

// A wait that is shorter than this is not announced.
const notableWait = 2 * time.Second

// waits belongs to the process, as the quota that a server grants is shared by all its requests.
var waits struct {
	sync.Mutex
	notify  func(message string)
	message string
	until   time.Time
}

// OnWait has notify called when a server makes this process wait, and once for all the requests that wait together.
func OnWait(notify func(message string)) {
	waits.Lock()
	defer waits.Unlock()
	waits.notify = notify
}

// Waiting says why and until when a server makes this process wait, or returns "".
func Waiting() string {
	waits.Lock()
	defer waits.Unlock()
	if time.Now().After(waits.until) {
		return ""
	}
	return waits.message
}

func announceWait(cause error, wait time.Duration) {
	until := time.Now().Add(wait)
	waits.Lock()
	defer waits.Unlock()
	if wait < notableWait || until.Sub(waits.until) < notableWait {
		return
	}
	waits.until = until
	waits.message = fmt.Sprintf("waiting %v, until %s: %v", wait.Round(time.Second), until.Format(time.TimeOnly), cause)
	if waits.notify != nil {
		waits.notify(waits.message)
	}
}
