package manifest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/advice"
)

// Report says what became of each object.
type Report struct {
	Items []Item `json:"items"`
	// Config is YAML for the configuration file, made from the StorageClasses.
	Config string `json:"config,omitempty"`
}

// Item is what became of one object.
type Item struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Volume is the name that a PersistentVolume has in Berth.
	Volume   string   `json:"volume,omitempty"`
	Detail   string   `json:"detail,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Result is an [Item]'s outcome.
type Result string

// The results.
const (
	Imported    Result = "imported"
	WouldImport Result = "would-import"
	Unchanged   Result = "unchanged"
	Converted   Result = "converted"
	Ignored     Result = "ignored"
	Unsupported Result = "unsupported"
	Failed      Result = "failed"
)

// Err is nil unless an object failed or is unsupported.
func (r Report) Err() error {
	left := 0
	for _, item := range r.Items {
		if item.Result == Failed || item.Result == Unsupported {
			left++
		}
	}
	if left == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d objects cannot be imported: fix or remove them, and import the file again", left, len(r.Items))
}

func (i *Item) set(result Result, format string, args ...any) {
	i.Result, i.Detail = result, fmt.Sprintf(format, args...)
}

func (i *Item) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(i.Warnings, warning) {
		i.Warnings = append(i.Warnings, warning)
	}
}

// unsupportedError is about an object that is sound but has no counterpart.
type unsupportedError struct{ error }

func unsupported(format string, args ...any) error {
	return unsupportedError{fmt.Errorf(format, args...)}
}

func (i *Item) fail(err error) {
	result := Failed
	if errors.As(err, new(unsupportedError)) {
		result = Unsupported
	}
	i.set(result, "%s", advice.Text(err))
}
