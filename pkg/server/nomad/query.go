package nomad

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// A blocking query waits as long as Nomad's does, and looks again at intervals.
	defaultWait  = 5 * time.Minute
	maxWait      = 10 * time.Minute
	pollInterval = 2 * time.Second
	// maxQueries bounds the replies whose index is remembered.
	maxQueries = 4096
)

// answer is the reply to a read.
type answer struct {
	body      any
	nextToken string
}

// read serves a query. Given an index, it waits for a reply with a higher one.
func (s *server) read(query func(*http.Request) (answer, error)) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		params := r.URL.Query()
		if params.Get("filter") != "" {
			return volume.Errorf(volume.ErrInvalid, "filter expressions are not supported: use plugin_id, node_id or prefix")
		}
		seen, wait, err := blocking(params)
		if err != nil {
			return err
		}
		params.Del("index")
		params.Del("wait")
		for deadline := s.clock.Now().Add(wait); ; {
			found, err := query(r)
			if err != nil {
				return err
			}
			body, err := json.Marshal(found.body)
			if err != nil {
				return err
			}
			index := s.indexes.of(r.URL.Path+"?"+params.Encode(), body, s.clock.Now())
			if left := deadline.Sub(s.clock.Now()); index <= seen && left > 0 {
				select {
				case <-s.clock.After(min(pollInterval, left)):
					continue
				case <-r.Context().Done():
				}
			}
			// Nomad's client ignores the token unless both numbers are there.
			w.Header().Set("X-Nomad-Index", strconv.FormatUint(index, 10))
			w.Header().Set("X-Nomad-LastContact", "0")
			w.Header().Set("X-Nomad-KnownLeader", "true")
			if found.nextToken != "" {
				w.Header().Set("X-Nomad-NextToken", found.nextToken)
			}
			httpio.Reply(w, http.StatusOK, json.RawMessage(body))
			return nil
		}
	}
}

// write serves a change. The reply is never empty, for that fails Nomad's client.
func (s *server) write(change func(http.ResponseWriter, *http.Request) (writeReply, error)) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		reply, err := change(w, r)
		if err != nil {
			return err
		}
		w.Header().Set("X-Nomad-Index", strconv.FormatUint(indexAt(s.clock.Now()), 10))
		httpio.Reply(w, http.StatusOK, reply)
		return nil
	}
}

func blocking(params url.Values) (index uint64, wait time.Duration, err error) {
	if index, err = strconv.ParseUint(cmp.Or(params.Get("index"), "0"), 10, 64); err != nil {
		return 0, 0, volume.Errorf(volume.ErrInvalid, "index must be a number from the header X-Nomad-Index")
	}
	if wait, err = time.ParseDuration(cmp.Or(params.Get("wait"), "0")); err != nil || wait < 0 {
		return 0, 0, volume.Errorf(volume.ErrInvalid, "wait must be a duration such as 30s")
	}
	return index, min(cmp.Or(wait, defaultWait), maxWait), nil
}

// indexes stands in for Nomad's Raft index. A reply's index is the time at
// which its query first gave that reply, so it grows across restarts too.
type indexes struct {
	mu      sync.Mutex
	last    uint64
	replies map[[sha256.Size]byte]indexed // by the hash of the query
}

type indexed struct {
	hash  [sha256.Size]byte
	index uint64
}

func (x *indexes) of(query string, reply []byte, now time.Time) uint64 {
	key, hash := sha256.Sum256([]byte(query)), sha256.Sum256(reply)
	x.mu.Lock()
	defer x.mu.Unlock()
	if known := x.replies[key]; known.hash == hash {
		return known.index
	}
	if x.replies == nil || len(x.replies) >= maxQueries {
		x.replies = map[[sha256.Size]byte]indexed{} // waiters wake early, which Nomad allows
	}
	x.last = max(x.last+1, indexAt(now))
	x.replies[key] = indexed{hash, x.last}
	return x.last
}

// indexAt counts microseconds, which a JSON number holds exactly.
func indexAt(t time.Time) uint64 { return uint64(unixNano(t) / 1000) }

func unixNano(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// page sorts items by id and returns those that per_page, next_token and
// reverse select. The token is the id that the next page starts at.
func page[T any](params url.Values, items []T, id func(T) string) (selected []T, nextToken string, err error) {
	size, err := strconv.Atoi(cmp.Or(params.Get("per_page"), "0"))
	if err != nil || size < 0 {
		return nil, "", volume.Errorf(volume.ErrInvalid, "per_page must be a number, or 0 for everything")
	}
	order := 1
	if reverse, err := flag(params, "reverse"); err != nil {
		return nil, "", err
	} else if reverse {
		order = -1
	}
	slices.SortFunc(items, func(a, b T) int { return order * cmp.Compare(id(a), id(b)) })
	if token := params.Get("next_token"); token != "" {
		start, _ := slices.BinarySearchFunc(items, token, func(item T, token string) int { return order * cmp.Compare(id(item), token) })
		items = items[start:]
	}
	if size > 0 && len(items) > size {
		items, nextToken = items[:size], id(items[size])
	}
	return append([]T{}, items...), nextToken, nil // a null list panics Nomad's client
}

func flag(params url.Values, name string) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(params.Get(name), "false"))
	if err != nil {
		return false, volume.Errorf(volume.ErrInvalid, "%s must be true or false", name)
	}
	return value, nil
}

func required(params url.Values, name string) (string, error) {
	if params.Get(name) == "" {
		return "", volume.Errorf(volume.ErrInvalid, "the query parameter %s is required", name)
	}
	return params.Get(name), nil
}
