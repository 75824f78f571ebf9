package wire

import (
	"slices"
	"sync"
)

// Warnings gathers the texts that a call gives to [volume.Warn], each once.
type Warnings struct {
	mu    sync.Mutex
	texts []string
}

// Add serves [volume.WithWarnings].
func (w *Warnings) Add(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.texts, text) {
		w.texts = append(w.texts, text)
	}
}

// All returns the texts so far.
func (w *Warnings) All() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.texts)
}
