// Package kv is the key-value store under the manager's records. The state
// file and etcd both implement it, so one catalog serves one node and many.
package kv

import (
	"context"
	"errors"
)

// ErrChanged says that a key did not have the value that a [Change] expected.
var ErrChanged = errors.New("the record changed meanwhile")

// Store holds values by key. Reads see every completed write.
type Store interface {
	// Get returns nil for a key that is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	// List returns the entries whose key has the prefix, sorted by key.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Commit durably applies all of the changes or none. After an error other
	// than [ErrChanged], it may have applied them.
	Commit(ctx context.Context, changes ...Change) error
}

// Shared is a store that several nodes use.
type Shared interface {
	Store
	// Announce sets a key that goes when ctx ends or this process falls silent.
	// It blocks until ctx ends or the key is lost.
	Announce(ctx context.Context, key string, value []byte) error
}

// Watcher is a store that reports changes.
type Watcher interface {
	// Watch calls changed with "" once it is watching, and then with each key
	// under the prefix that is put or deleted. It returns nil when ctx ends, and
	// an error as soon as it may have missed a change.
	Watch(ctx context.Context, prefix string, changed func(key string)) error
}

// Entry is a key and its value, which is never empty.
type Entry struct {
	Key   string
	Value []byte
}

// Change sets one key. A nil Value deletes it.
type Change struct {
	Key   string
	Value []byte
	// Guarded makes the commit depend on the key having the value Old, where
	// nil means absent.
	Guarded bool
	Old     []byte
	// Floor, if not nil, makes the key a counter that only rises. The commit
	// depends on the key not sorting before Floor, where absent means empty, and
	// Value is written only if it sorts after the key's. Only a [Shared] has it.
	Floor []byte
}

// Put returns a change that sets key whatever it holds.
func Put(key string, value []byte) Change { return Change{Key: key, Value: value} }

// Delete returns a change that removes key whatever it holds.
func Delete(key string) Change { return Change{Key: key} }

// Swap returns a change that sets key if it holds old.
func Swap(key string, old, value []byte) Change {
	return Change{Key: key, Value: value, Guarded: true, Old: old}
}
