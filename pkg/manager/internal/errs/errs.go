// Package errs has the few helpers for errors that the manager's packages share.
package errs

import (
	"errors"
	"slices"
	"strings"
)

// Ignore returns err, or nil if it matches harmless.
func Ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// IsAny reports whether err matches one of the classes.
func IsAny(err error, classes ...error) bool {
	return slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) })
}

// List joins names for a message.
func List[T ~string](items []T) string {
	if len(items) == 0 {
		return "none"
	}
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return strings.Join(words, ", ")
}
